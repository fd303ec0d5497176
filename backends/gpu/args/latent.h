// The arguments and scratch of latent attention. Shared by host and kernels.
#pragma once

#include "gpu/args/attention.h"

namespace sparkinfer::gpu {

// A cache entry is a latent and a shared key. A sheet has 16 entries, laid out as a head's K.
constexpr uint32_t kLatentSize = 512;
constexpr uint32_t kSharedKeySize = 64;
constexpr uint32_t kEntrySize = kLatentSize + kSharedKeySize;
constexpr uint32_t kLatentSheetBytes = kSheetKeys * kEntrySize * 2;

constexpr uint32_t kHeadProductWarps = 8;
constexpr uint32_t kHeadProductRows = 32;
constexpr uint32_t kHeadProductOutputs = kHeadProductWarps * kStripRows;

// Rows are padded against bank conflicts.
struct alignas(16) HeadProductShared {
    float outputs[kHeadProductRows][kHeadProductOutputs + 4];
    uint16_t inputs[kHeadProductRows][kLatentSize + 8];
};

constexpr uint32_t kLatentStepKeys = SI_PAGE_TOKENS;
// How many tiles of 16 heads a block takes, given the most threads that the device allows in one.
// Devices with smaller blocks also have fewer registers.
SI_LAYOUT uint32_t most_head_tiles(uint32_t block_threads) {
    return block_threads > 512 ? 6 : 4;
}
SI_LAYOUT uint32_t latent_threads(uint32_t block_threads) {
    return 2 * most_head_tiles(block_threads) * kLanes;
}

// A HeadTile follows for each 16 heads of the block.
template <uint32_t kStages>
struct alignas(128) LatentShared {
    uint8_t sheets[kStages][2 * kLatentSheetBytes];
    uint64_t barriers[2];
};

struct alignas(16) HeadTile {
    uint16_t queries[16][kEntrySize + 8];
    float products[4][kLanes][4];
};

struct LatentArgs {
    Header header;
    Vectors query, latent, gate, output;
    const float* latent_norm;
    Matrix key_up, value_up;
    float key_half_factor, value_half_factor;
    Cache cache;
    // An entry's size of plain halves per row and head: its query, and later its result.
    Vectors absorbed;
    float* partials;    // [row][head][split][latent], unless there is one split
    float* statistics;  // [row][head][split] of the largest score and the sum of weights
    uint32_t rows, heads, head_tiles, splits, wide;
    float epsilon;
    float score_factor;  // from a product to a power of two
};

}  // namespace sparkinfer::gpu
