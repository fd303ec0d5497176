// The arguments of moe_prepared_a8w4's two kernels. Shared by host and kernels.
#pragma once

#include "gpu/args/rowwise.h"

namespace sparkinfer::gpu {

constexpr uint32_t kPreparedDepth = 3;
// Strips of a block: of gate and of up in the first stage, and of down in the second.
constexpr uint32_t kMostUpStrips = 4, kMostDownStrips = 2;

// 256 values in MXFP8, as operands. An E4M3 value times 512 is an integer of three signed bytes.
// For a pair of blocks, column g of a matrix instruction has byte g % 4 of block g / 4.
struct alignas(16) PreparedTile {
    uint8_t bytes[kLanes][4][8];  // by lane and pair
    float units[2][4];            // by block of the pair, and pair
};

// The warps' rings follow. Until those are filled, the routing uses their room.
struct alignas(128) PreparedShared {
    uint64_t barriers[kNarrowWarps][kPreparedDepth];
    Route routes[kMaxSlots];
    // The second stage keeps the scales of its half tiles after its sums.
    float partials[kNarrowWarps][2 * kMostUpStrips][kStripRows];
};

struct PreparedArgs {
    Header header;
    Routing routing;  // its routes have a width and no memory
    Matrix gate, up, down;
    Vectors input, output;
    PreparedTile* hidden;  // by slot
    si_activation activation;
    uint32_t row;
    uint32_t block_strips;
    uint32_t slot_blocks;  // of the first stage
    uint32_t depth;        // of each warp's ring, up to kPreparedDepth
};

}  // namespace sparkinfer::gpu
