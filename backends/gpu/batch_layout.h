// How the blocks of a batch's products share their strips and vectors, and how each block uses its
// shared memory. No choice here changes a bit of the results.
#pragma once

#include "gpu/driver.h"

namespace sparkinfer::gpu {

struct BatchLayout {
    Geometry geometry;  // without shared memory if nothing fits
    uint32_t vectors;   // that the kernel must take together: 8, 16 or 32
};

// How many experts so many rows choose on average, if their choices are independent.
double distinct_experts(uint32_t experts, uint32_t slots, uint32_t rows);

// Completes the first `count` jobs, which have their products, runs and outputs.
BatchLayout lay_out_batch(BatchArgs& args, uint32_t count, const Limits& limits);

}  // namespace sparkinfer::gpu
