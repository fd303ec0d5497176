// The arguments of the products of a few rows.
#pragma once

#include "gpu/args/rowwise.h"

namespace sparkinfer::gpu {

// Decode's kernels are bound by fetching their own code, so each has a "common" instance for
// these types, SwiGLU and plain softmax routing alone, whose experts have no biases.
SI_LAYOUT bool is_common(si_type type) {
    return type == SI_TYPE_F32 || type == SI_TYPE_Q8_0 || type == SI_TYPE_Q4_K ||
           type == SI_TYPE_Q5_K || type == SI_TYPE_Q6_K;
}

SI_LAYOUT bool is_swiglu(const si_activation& activation) {
    return activation.gating == SI_GATING_SILU && activation.gate_limit == 0 &&
           activation.up_limit == 0;
}

// The most rows of these kernels. Beyond them the batch kernels are quicker.
constexpr uint32_t kMostFewRows = 4, kMostFewExpertRows = 8;

constexpr uint32_t kMaxRingDepth = 4;
constexpr uint32_t kPartialBytes = kStripRows * kTilePairs * sizeof(float);
constexpr uint32_t kGatedStrips = kBlock / kStripRows;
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
};

struct Product {
    Matrix matrix;
    const float* bias;  // or null
    Vectors input;

    [[nodiscard]] SI_LAYOUT float bias_of(uint32_t slab, uint32_t output) const {
        return bias[slab * matrix.rows + output];
    }
};

// A product, and where a block keeps its codebook in shared memory; or 0.
struct CodedProduct : Product {
    uint32_t codebook;
};

// The same, and where the block keeps its input vectors.
struct NarrowProduct : CodedProduct {
    uint32_t staged, staged_stride;
    // The tiles of a strip and of a warp's run, and for a StripShare the first partial sum.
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

struct NarrowProjection {
    SharePlan share;
    Vectors residual, output;
};

constexpr uint32_t kFusedNormSweeps = 2;
constexpr uint32_t kMostFusedNormWidth = kFusedNormSweeps * 8 * kNarrowThreads;

struct NarrowMatmulArgs {
    Header header;
    Norm norm;
    uint32_t rows;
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
    SharePlan share;
    Vectors output;
    Divisor slot_blocks;
    si_activation activation;
    Ranges ahead[2];
};

struct NarrowExpertDownArgs {
    Header header;
    Routing routing;
    NarrowProduct routed, shared;
    Vectors shared_gate, residual, output;
    NarrowLayout layout;
    uint32_t piece_shift;  // 1 if each strip is cut into two runs, or else 0
};

}  // namespace sparkinfer::gpu
