// Every kernel's name, arguments and fixed geometry. Shared by host and kernels.
#pragma once

#include "gpu/layout.h"

namespace sparkinfer::gpu {

// ---- The pass. It lives in device memory, so that a graph serves every position and sequence.

// The adjacent rows of one sequence.
struct Span {
    uint8_t* sequence;
    DeltaState* state;
    DeltaState* spare_state;
    DeltaLogRow* log;
    uint32_t first_row, rows, position;
    uint32_t committed_log_rows;
};

struct Output {
    uint8_t* sequence;
    uint32_t row, position;
    si_sampler sampler;
    const float* bias;     // or null
    const uint32_t* mask;  // in host memory, for whole groups of tokens; or null
};

struct Pass {
    Span spans[SI_NARROW_ROWS];  // by row; a wide pass has only the first
    Output outputs[SI_NARROW_ROWS];
    int32_t* sampled;  // one per output: in host memory, or the registers of a detached pass
};

// The first member of every kernel's arguments.
struct Header {
    Pass* pass;
    uint64_t* stamp;  // when profiling: takes the time at which the inputs were ready
};

struct BeginPassArgs {
    Header header;
    Pass pass;
    uint32_t rows, wide;
    int32_t tokens[SI_NARROW_ROWS];  // a wide pass's are already in its sequence
    const int32_t* registers;
    int32_t* row_tokens;  // in host memory; or null
};

// Rows of floats from `first` on, which wrap around at `rows`.
struct RowRing {
    float* data;  // null for zeros
    uint32_t first, rows;
};

struct CopyRowsArgs {
    Header header;
    RowRing from, to;
    uint32_t width;
};

struct StampArgs {
    Header header;
};

struct RepackArgs {
    Header header;
    const uint8_t* file_rows;
    uint8_t* tiles;
    si_type type;
    uint32_t rows, columns, strip_tiles;
    float factor;  // of NVFP4
};

// ---- Row-wise kernels

constexpr uint32_t kEmbedWarps = 4;

struct EmbedArgs {
    Header header;
    Matrix table;
    Vectors output;
    uint32_t wide;
};

// Also the block size of the norm kernel: a norm has the same bits alone and inside a product.
constexpr uint32_t kNarrowWarps = 16;
constexpr uint32_t kNarrowThreads = kNarrowWarps * kLanes;

struct Norm {
    Vectors input, output, packed;
    const float* weight;  // null for no norm
    float epsilon, inverse_width;
    uint32_t picks_outputs;  // row i reads the trunk row of output i
};

struct NormArgs {
    Header header;
    Norm norm;
};

constexpr uint32_t kElementThreads = 256;

struct QuantiseArgs {
    Header header;
    Vectors input, output;
    const float* divisors;  // or null
    uint32_t rotates;
};

struct MixArgs {
    Header header;
    Vectors candidates[SI_MAX_CANDIDATES];
    Vectors output;
    const float* scores;
    uint32_t count;
    float epsilon;
};

struct MixShared {
    float sums[kNarrowWarps][SI_MAX_CANDIDATES][2];  // the score and the squares
};

struct JoinArgs {
    Header header;
    Vectors parts[SI_MAX_PARTS];  // each from its first column
    const float* norms[SI_MAX_PARTS];
    Vectors output;
    float epsilon;
};

constexpr uint32_t kMaxExperts = 1024;
constexpr uint32_t kMaxSlots = 16;
constexpr uint32_t kRouteThreads = 128;

struct Routing {
    Vectors logits;  // absent if the routes are already made
    Vectors routes;
    uint32_t normalise;
    si_scoring scoring;
    const float* bias;
    float scale;
};

struct RouteArgs {
    Header header;
    Routing routing;
};

struct alignas(16) RoutingShared {
    uint32_t keys[kMaxExperts];
    uint16_t candidates[kMaxExperts];
    uint32_t candidate_count;
    Route routes[SI_NARROW_ROWS * kMaxSlots];
};

// ---- Narrow products

// A single row's kernels are bound by fetching their own code, so each has a "common" instance for
// these types, SwiGLU and softmax routing alone.
SI_LAYOUT bool is_common(si_type type) {
    return type == SI_TYPE_F32 || type == SI_TYPE_Q8_0 || type == SI_TYPE_Q4_K ||
           type == SI_TYPE_Q5_K || type == SI_TYPE_Q6_K;
}

constexpr uint32_t kMaxRingDepth = 4;
constexpr uint32_t kMostBlockStrips = kNarrowThreads / kStripRows;  // a thread per output

struct alignas(16) NarrowShared {
    uint64_t barriers[kNarrowWarps][kMaxRingDepth];
    float warp_sums[kNarrowWarps];
};

// The expert kernels' shared memory opens with this, and the others' with NarrowShared.
struct ExpertShared : NarrowShared {
    RoutingShared routing;
};

// Offsets in a block's shared memory, and the rings of its first `warps` warps.
struct NarrowLayout {
    uint32_t partials, ring;
    uint32_t slot_bytes, depth, warps;
    uint32_t codebook;  // 0 unless a matrix is IQ1_S
};

struct Product {
    Matrix matrix;
    const float* bias;
    Vectors input;
};

// A product, and where a block keeps its input vectors in shared memory.
struct NarrowProduct : Product {
    uint32_t staged, staged_stride;
    // For a StripShare: the tiles of a strip and of a warp's run, and the first partial sum.
    Divisor strip_tiles, run_tiles;
    uint32_t first_partial;
};

// The strips that one block takes of a product, or of a gate and an up product. A gated block takes
// whole pairs of strips, which make a Q8 block of outputs.
struct SharePlan {
    NarrowProduct sides[2];
    NarrowLayout layout;
    uint32_t block_strips, side_warps;
    uint32_t gated;
};

struct RowRange {
    uint32_t first, count;
};

struct NarrowProjection {
    SharePlan share;
    Vectors residual, output;
};

constexpr uint32_t kFusedNormSweeps = 2;
constexpr uint32_t kMostFusedNormWidth = kFusedNormSweeps * 8 * kNarrowThreads;

constexpr uint32_t kExactGateUpRows = 17408;
constexpr uint32_t kExactGateUpColumns = 5120;

struct NarrowMatmulArgs {
    Header header;
    Norm norm;
    RowRange rows;
    // Past the last projection's blocks, one more stores the norm's outputs, if it has any.
    uint32_t first_blocks[SI_MAX_PROJECTIONS + 1];
    // Each warp brings the first tile past its ring into L2. That would delay the loads of the
    // inputs, so it follows them, unless the product is small enough to do it before the wait.
    uint32_t prefetches_early;
    si_activation activation;
    NarrowProjection projections[SI_MAX_PROJECTIONS];
};

// `count` ranges of a later launch's weights, `stride` bytes apart.
struct Ranges {
    const uint8_t* first;
    uint32_t count, stride, bytes;
};

struct NarrowExpertUpArgs {
    Header header;
    Routing routing;
    RowRange rows;
    SharePlan share;
    Vectors output;
    Divisor pair_blocks;
    si_activation activation;
    Ranges ahead[2];
};

struct NarrowExpertDownArgs {
    Header header;
    Routing routing;
    RowRange rows;
    NarrowProduct routed, shared;
    Vectors shared_gate, residual, output;
    NarrowLayout layout;
    uint32_t piece_shift;  // 1 if each strip is cut into two runs, or else 0
};

// ---- Wide products

constexpr uint32_t kExpertTilePairs = 128;

// Up to kExpertTilePairs of the (row, slot) pairs that chose one expert.
struct ExpertTile {
    uint32_t expert, first, count;
};

struct TileMap {
    uint32_t* tile_count;  // null for a dense product
    ExpertTile* tiles;
    uint32_t* pairs;  // sorted by expert
};

constexpr uint32_t kTileMapThreads = 1024;

struct TileMapArgs {
    Header header;
    const Route* routes;
    TileMap map;
    uint32_t pair_count, experts;
};

constexpr uint32_t kWideWarps = 4;
constexpr uint32_t kWideVectors = 64;
constexpr uint32_t kWideStrips = 2 * kWideWarps;
constexpr uint32_t kWideRowBytes = kTileColumns * 2 + 16;  // padded against bank conflicts
constexpr uint32_t kWideSharedBytes = 2 * kWideVectors * kWideRowBytes;

constexpr uint32_t kPreciseWarps = 8;
constexpr uint32_t kPreciseStrips = 4;
constexpr uint32_t kPreciseVectors = 32;
constexpr uint32_t kPreciseSharedBytes =
    kPreciseWarps * kPreciseStrips * kStripRows * kPreciseVectors * 4;

// output = act(gate, product + bias) + residual, each part optional.
struct WideMatmulArgs {
    Header header;
    Product product;
    Vectors gate, residual, output;
    TileMap map;
    uint32_t rows;
    uint32_t pairs_per_input;  // pair p reads input vector p / pairs_per_input
    si_activation activation;
    uint32_t follows;  // see Turn
};

// The same on Hopper's warpgroup instructions, with gate and up in one launch.
struct WarpgroupMatmulArgs {
    WideMatmulArgs product;  // of the gate, if there is an up matrix
    Matrix up;
    uint32_t row_blocks, stages;
    uint32_t run_size;  // vectors of an item
};

constexpr uint32_t kWarpgroupThreads = 128;
constexpr uint32_t kWarpgroupVectors = 128;
constexpr uint32_t kWarpgroupStrips = 16;
constexpr uint32_t kWarpgroupStageBytes = kWarpgroupVectors * 128;  // 64 columns
constexpr uint32_t kMostWarpgroupStages = 8;

struct alignas(1024) WarpgroupShared {
    float turning[kWarpgroupStrips / 2][16][36];  // per warp: vectors by outputs, padded
    uint64_t stage_full[kMostWarpgroupStages], stage_free[kMostWarpgroupStages];
    uint64_t tiles_full[2], tiles_free[2];
};

// It follows WarpgroupShared.
SI_LAYOUT uint32_t warpgroup_codebook_bytes(si_type type) {
    return type == SI_TYPE_IQ1_S ? kTernaryHalfBytes : 0;
}

struct CombineArgs {
    Header header;
    Vectors routes, routed, shared, shared_gate, residual, output;
};

// ---- Attention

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
};

constexpr uint32_t kSplitHeads = 8;  // query heads per block
constexpr uint32_t kSplitWarps = 8;
constexpr uint32_t kMaxSplits = 64;
constexpr uint32_t kMergeWarps = 2;

struct SplitAttentionArgs {
    Header header;
    Attention attention;
    float* partials;    // [row][head][split][head_size]
    float* statistics;  // [row][head][split] of the largest score and the sum of weights
    uint32_t splits, page_warps;
    uint32_t turns, fresh, pages;  // offsets in shared memory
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
constexpr uint32_t kFlashKeys = 2 * kPageKeys;
constexpr uint32_t kFlashBarrierBytes = 128;
constexpr uint32_t kMostBlockQueries = 128;  // of any wide attention kernel

// `queries` holds, per cache head, F16 vectors numbered row * group + head, laid out as a cache's
// K.
struct WideAttentionArgs {
    Header header;
    Attention attention;
    uint8_t* queries;
    uint64_t query_head_bytes;
};

struct AppendArgs {
    Header header;
    Attention attention;
    uint32_t wide;
};

constexpr uint32_t kWarpgroupKeyBytes = 32 << 10;  // of a step

// The block's queries follow.
struct alignas(128) WarpgroupAttentionShared {
    uint8_t keys[2][kWarpgroupKeyBytes], values[2][kWarpgroupKeyBytes];
    uint64_t keys_full[2], keys_free[2], values_full[2], values_free[2];
};

// ---- Delta rule

constexpr uint32_t kDeltaThreads = 512;

struct DeltaRuleArgs {
    Header header;
    Vectors parts[3];  // q, k and v; or all three in the first
    Vectors gate, alpha, beta, output;
    const float* conv;
    const float* decay_rate;
    const float* decay_bias;
    const float* norm;
    uint32_t first_head;  // of this op, among the sequence's states
    uint32_t key_heads, value_heads;
    float epsilon, decay_floor;
};

struct alignas(16) DeltaShared {
    float activated[kDeltaChannels];
    float read_out[kDeltaSize];
    float sums[3][2 * kDeltaSize / kLanes];  // per warp: q.q, k.k and q.k
    float decays[kDeltaSize], strength;
};

constexpr uint32_t kChannelScanRows = kDeltaThreads / kLanes;

struct alignas(16) ChannelScanRow {
    float query[kDeltaSize], key[kDeltaSize], value[kDeltaSize], decays[kDeltaSize];
    float read_out[kDeltaSize], strength;
};

struct ChannelScanShared {
    ChannelScanRow rows[kChannelScanRows];
};

// ---- Sampling

constexpr uint32_t kGroupTokens = 256;
constexpr uint32_t kScoreWarps = 8;
constexpr uint32_t kPickThreads = 512;

struct Choice {
    float score;
    int32_t token;
};

// What the second sampling kernel needs of kGroupTokens logits.
struct alignas(16) TokenGroup {
    Choice best, drawn;
};

struct SampleArgs {
    Header header;
    Vectors logits, scores;
    TokenGroup* groups;  // [output][group]
    Choice* candidates;  // [output][vocabulary]
};

struct PickShared {
    uint32_t bins[2][256];
    Choice warp_choices[kPickThreads / kLanes];
    uint64_t remaining;
    uint32_t prefix, candidate_count;
};

struct ChainArgs {
    Header header;
    Vectors logits, output, link, shifts;
    Matrix table;
    const float* places;
    Choice* winners;  // of each group, in the latest output
    uint32_t lead, first_output, output_count;
};

// Of a group's raw logits: the best, and the sum of exp(logit - best).
struct alignas(16) GroupWeight {
    Choice best;
    float sum;
};

struct LogprobArgs {
    Header header;
    Vectors logits;
    GroupWeight* groups;   // [output][group]
    si_logprobs* results;  // in host memory, one per output
    uint32_t top_count;
};

#define SI_GPU_KERNELS(X)                         \
    X(begin_pass, BeginPassArgs)                  \
    X(copy_rows, CopyRowsArgs)                    \
    X(stamp, StampArgs)                           \
    X(repack, RepackArgs)                         \
    X(embed, EmbedArgs)                           \
    X(rms_norm, NormArgs)                         \
    X(wide_norm, NormArgs)                        \
    X(quantise, QuantiseArgs)                     \
    X(mix, MixArgs)                               \
    X(join, JoinArgs)                             \
    X(route, RouteArgs)                           \
    X(row_matmul, NarrowMatmulArgs)               \
    X(common_matmul, NarrowMatmulArgs)            \
    X(common_expert_up, NarrowExpertUpArgs)       \
    X(common_expert_down, NarrowExpertDownArgs)   \
    X(row_exact_gate_up, NarrowMatmulArgs)        \
    X(row_expert_up, NarrowExpertUpArgs)          \
    X(row_expert_down, NarrowExpertDownArgs)      \
    X(narrow_matmul, NarrowMatmulArgs)            \
    X(narrow_expert_up, NarrowExpertUpArgs)       \
    X(narrow_expert_down, NarrowExpertDownArgs)   \
    X(prepared_expert_up, PreparedArgs)           \
    X(prepared_expert_down, PreparedArgs)         \
    X(tile_map, TileMapArgs)                      \
    X(wide_matmul, WideMatmulArgs)                \
    X(wide_matmul_f32, WideMatmulArgs)            \
    X(short_matmul_f32, WideMatmulArgs)           \
    X(expand_weights, ExpandArgs)                 \
    X(pack_vectors, PackArgs)                     \
    X(expand_fp4, ExpandArgs)                     \
    X(pack_fp4, PackArgs)                         \
    X(panel_matmul_int8, PanelMatmulArgs)         \
    X(panel_matmul_fp8, PanelMatmulArgs)          \
    X(combine_experts, CombineArgs)               \
    X(split_attention, SplitAttentionArgs)        \
    X(split_window_attention, SplitAttentionArgs) \
    X(split_attention_q8, SplitAttentionArgs)     \
    X(block_attention, SplitAttentionArgs)        \
    X(block_attention_q8, SplitAttentionArgs)     \
    X(append_context, AppendArgs)                 \
    X(merge_attention, SplitAttentionArgs)        \
    X(append_cache, WideAttentionArgs)            \
    X(flash_attention, WideAttentionArgs)         \
    X(append_latent, LatentArgs)                  \
    X(absorb_queries, LatentArgs)                 \
    X(latent_attention, LatentArgs)               \
    X(merge_latents, LatentArgs)                  \
    X(expand_values, LatentArgs)                  \
    X(delta_steps, DeltaRuleArgs)                 \
    X(delta_step, DeltaRuleArgs)                  \
    X(channel_delta_step, DeltaRuleArgs)          \
    X(channel_delta_scan, DeltaRuleArgs)          \
    X(delta_conv, DeltaChunkArgs)                 \
    X(delta_solve, DeltaChunkArgs)                \
    X(delta_scan, DeltaChunkArgs)                 \
    X(delta_norm, DeltaChunkArgs)                 \
    X(link_draft, ChainArgs)                      \
    X(spread_drafts, ChainArgs)                   \
    X(score_tokens, SampleArgs)                   \
    X(pick_token, SampleArgs)                     \
    X(weigh_tokens, LogprobArgs)                  \
    X(rank_tokens, LogprobArgs)

// Only the sm_90a build has these. Each format has its own kernel: with several in one, the
// compiler runs out of registers and waits for every matrix instruction.
// clang-format off
#define SI_WARPGROUP_FORMATS(X, Y)                                                              \
    X(Y, F16) X(Y, BF16) X(Y, FP8) X(Y, Q4_0) X(Y, Q4_1) X(Y, Q5_0) X(Y, Q5_1) X(Y, Q8_0)       \
    X(Y, Q4_K) X(Y, Q5_K) X(Y, Q6_K) X(Y, IQ1_S) X(Y, IQ4_NL) X(Y, IQ4_XS) X(Y, MXFP4)          \
    X(Y, NVFP4) X(Y, MQ4V2)
// clang-format on
#define SI_WARPGROUP_KERNEL(X, format) X(warpgroup_matmul_##format, WarpgroupMatmulArgs)
#define SI_HOPPER_KERNELS(X)                      \
    SI_WARPGROUP_FORMATS(SI_WARPGROUP_KERNEL, X)  \
    X(warpgroup_panels_f16, PanelMatmulArgs)      \
    X(warpgroup_panels_int8, PanelMatmulArgs)     \
    X(warpgroup_panels_fp8, PanelMatmulArgs)      \
    X(warpgroup_attention_128, WideAttentionArgs) \
    X(warpgroup_attention_256, WideAttentionArgs)

constexpr bool has_warpgroup_kernel(si_type type) {
#define SI_MATCH(unused, format) || type == SI_TYPE_##format
    return false SI_WARPGROUP_FORMATS(SI_MATCH, );
#undef SI_MATCH
}

}  // namespace sparkinfer::gpu
