// The arguments of attention.
#pragma once

#include "gpu/args/pass.h"

namespace sparkinfer::gpu {

struct Attention {
    Vectors query, key, value, output;
    const float* query_norm;
    const float* key_norm;
    const float* frequencies;
    Cache cache;
    uint32_t heads, kv_heads, head_size, gated;
    uint32_t neox, rope_size;
    float rope_scale, epsilon;
    Vectors gate;
    uint32_t window;  // or kNoWindow
    uint32_t sees_block;
    const float* sinks;  // or null
};

constexpr uint32_t kSplitHeads = 8;  // query heads per block
constexpr uint32_t kSplitWarps = 8;
constexpr uint32_t kMaxSplits = 64;
constexpr uint32_t kMostRehearsingRows = 4;
constexpr uint32_t kMergeWarps = 2;

struct SplitAttentionArgs {
    Header header;
    Attention attention;
    float* partials;    // [row][head][split][head_size]
    float* statistics;  // [row][head][split] of the largest score and the sum of weights
    uint32_t splits, sheet_warps;
    uint32_t launched_splits;           // no row of the pass reaches the later ones
    uint32_t warp_bytes;                // of a warp's sheet in shared memory
    uint32_t wide;                      // the splits are those of a wide pass
    uint32_t rotations, fresh, sheets;  // offsets in shared memory
};

struct alignas(16) SplitShared {
    uint64_t barriers[kSplitWarps][2];
    float statistics[kSplitWarps][kSplitHeads][2];
    float norms[2][kMaxHeadSize];
    uint16_t queries[kMaxHeadSize / 8][kSplitHeads][8];
};

constexpr uint32_t kAppendWarps = 8;
constexpr uint32_t kFlashWarps = 4;
constexpr uint32_t kFlashQueries = kFlashWarps * 16;
constexpr uint32_t kFlashKeys = 2 * kSheetKeys;
// With one stage there are no barriers, and heads of 256 just fit in 64 KiB.
SI_LAYOUT uint32_t flash_barrier_bytes(uint32_t stages) {
    return stages > 1 ? 128 : 0;
}
constexpr uint32_t kMostBlockQueries = 128;  // of any wide attention kernel

// For each cache head, `queries` has F16 vectors laid out as its K, numbered row * group + head.
struct WideAttentionArgs {
    Header header;
    Attention attention;
    uint8_t* queries;
    uint64_t query_head_bytes;
    // If the grid's third index splits the keys: as in SplitAttentionArgs.
    float* partials;
    float* statistics;
};

struct AppendArgs {
    Header header;
    Attention attention;
    uint32_t wide;
};

// Heads of this size have kernels of their own, for passes of any width.
constexpr uint32_t kLargeHeadSize = 2 * kMaxHeadSize;
constexpr uint32_t kLargeTileWarps = 4;  // that share 16 queries
constexpr uint32_t kMostLargeTiles = 2;  // of a block
constexpr uint32_t kLargeHalfBytes = half_sheet_bytes(SI_KV_F16, kLargeHeadSize);

// Each split takes one sheet at a time. A wide pass has one split, and no merge.
struct LargeAttentionArgs : SplitAttentionArgs {
    uint16_t* queries;  // [row][head][dimension]
};

template <uint32_t kStages>
struct alignas(128) LargeAttentionShared {
    uint8_t sheets[kStages][2 * kLargeHalfBytes];
    float products[kMostLargeTiles * kLargeTileWarps][2][kLanes][4];
    uint64_t barriers[2];
};

constexpr uint32_t kWarpgroupKeyBytes = 32 << 10;  // of a step

// The block's queries follow.
struct alignas(128) WarpgroupAttentionShared {
    uint8_t keys[2][kWarpgroupKeyBytes], values[2][kWarpgroupKeyBytes];
    uint64_t keys_full[2], keys_free[2], values_full[2], values_free[2];
};

}  // namespace sparkinfer::gpu
