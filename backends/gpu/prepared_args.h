// The arguments of moe_prepared_a8w4's two kernels. Shared by host and kernels.
#pragma once

#include "gpu/kernel_args.h"

namespace sparkinfer::gpu {

constexpr uint32_t kPreparedDepth = 3;
constexpr uint32_t kMostPreparedStrips = 4;  // of a block, and of each of gate and up

// The warps' rings follow. Until those are filled, the routing uses their room.
struct alignas(128) PreparedShared {
    uint64_t barriers[kNarrowWarps][kPreparedDepth];
    Route routes[kMaxSlots];
    float partials[kNarrowWarps][2 * kMostPreparedStrips][kStripRows];
};

struct PreparedArgs {
    Header header;
    Routing routing;  // its routes have a width and no memory
    Matrix gate, up, down;
    Vectors input, hidden, output;  // `hidden` has a vector per slot
    si_activation activation;
    uint32_t row;
    uint32_t block_strips;
    uint32_t slot_blocks;  // of the first stage
    uint32_t depth;
    uint32_t trigger;
};

}  // namespace sparkinfer::gpu
