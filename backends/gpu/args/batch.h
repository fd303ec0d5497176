// The arguments of the products of a narrow pass that has several rows.
#pragma once

#include "gpu/args/narrow.h"

namespace sparkinfer::gpu {

constexpr uint32_t kGroupVectors = 8;  // the columns of a matrix instruction
constexpr uint32_t kMostPartVectors = 4 * kGroupVectors;
constexpr uint32_t kBatchStrips = kNarrowWarps / kTilePairs;  // the most of a round
constexpr uint32_t kMostBatchDepth = 8;

// Where copies run in the background, a warp for each strip does nothing but start them.
SI_LAYOUT uint32_t batch_threads(uint32_t copy_stages) {
    return kNarrowThreads + (copy_stages > 1 ? kBatchStrips * kLanes : 0);
}

// The floats of one vector's totals: a chain after another, padded against bank conflicts.
constexpr uint32_t kTotalsStride = kTilePairs * kBatchStrips * kStripRows + 8;

// Vectors that meet one matrix together: consecutive rows, or (row, slot) pairs of one expert.
struct BatchPart {
    uint16_t expert, count;
    uint16_t first_rank;  // among the pairs that chose the expert, in the order of their rows
    uint16_t outputs[kMostPartVectors];
};

// The block's parts follow.
struct alignas(16) BatchShared {
    uint64_t barriers[kBatchStrips][kMostBatchDepth];
    uint32_t leaders[SI_NARROW_ROWS * kMaxSlots / kLanes];  // a bit for each pair that opens a part
};

// A product, or one side of a gated one. Offsets are in a block's shared memory.
struct BatchSide : CodedProduct {
    // Runs are cut every run_tiles tiles, counted through each run_strips strips.
    Divisor run_strips, run_tiles;
    uint32_t stage_tiles;
    uint32_t ring;
    // A chunk is the stages whose columns of the input are staged together.
    uint32_t staged, staged_stride, stage_bytes;
};

// One product. A round is one part with `strips` strips of each side, and the job's blocks share
// the rounds of all parts equally. A round goes through the columns in `stages` stages, of which
// the rings hold `depth`.
struct BatchJob {
    BatchSide sides[2];
    Vectors residual, output;
    uint32_t gated;
    uint32_t experts;           // 0 for a dense product
    Divisor outputs_per_input;  // output vector v reads input vector v / this
    uint32_t blocks, strips, part_rounds;
    Divisor vectors;  // the most of a part
    uint32_t stages, depth, chunk_stages;
    uint32_t second_buffer;  // the distance between the input's two buffers, or 0 if it has one
    // Where the chains' totals meet. Before the first round, list_expert_parts works there.
    uint32_t totals;
};

struct BatchArgs {
    Header header;
    uint32_t rows;
    Vectors routes;
    uint32_t waits_for_routes;  // they may not be final when the kernel starts
    si_activation activation;
    uint32_t first_blocks[SI_MAX_PROJECTIONS];
    BatchJob jobs[SI_MAX_PROJECTIONS];
};

}  // namespace sparkinfer::gpu
