// A softmax over keys that arrive in steps, on the sums of matrix instructions.
#pragma once

#include "gpu/kernels/wave.cuh"

namespace sparkinfer::gpu {

// A lane's two queries, g and g + 8.
struct OnlineSoftmax {
    // Finite, since a window may hide all of a query's first step.
    float largest[2] = {-1e30F, -1e30F}, total[2] = {};

    // Turns products into weights, as A operands, and gives the factors by which earlier sums
    // shrink. Each query sees the `window` keys before its limit; that matters only if `masked`.
    template <uint32_t kSheets>
    SI_DEVICE_FN void step(float (&products)[2 * kSheets][4], float factor, bool masked,
                           const int32_t (&limits)[2], uint32_t window,
                           uint32_t (&weights)[kSheets][4], float (&shrinks)[2]) {
        if (masked) {
            SI_UNROLL
            for (uint32_t i = 0; i < 8 * kSheets; ++i) {
                const uint32_t key = i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
                if (limits[i / 2 % 2] - 1 - key >= window) products[i / 4][i % 4] = -INFINITY;
            }
        }
        SI_UNROLL
        for (uint32_t half = 0; half < 2; ++half) {
            float next = largest[half];
            SI_UNROLL
            for (const float(&four)[4] : products) {
                next = fmaxf(next, fmaxf(four[2 * half], four[2 * half + 1]));
            }
            next = lanes_max<4>(next);
            shrinks[half] = fast_exp2((largest[half] - next) * factor);
            largest[half] = next;
            float sum = 0;
            SI_UNROLL
            for (uint32_t i = 0; i < 2 * kSheets; ++i) {
                const float even = fast_exp2(fmaf(products[i][2 * half], factor, -next * factor));
                const float odd =
                    fast_exp2(fmaf(products[i][2 * half + 1], factor, -next * factor));
                weights[i / 2][i % 2 * 2 + half] = pack_halves(even, odd);
                sum += even + odd;
            }
            total[half] = fmaf(total[half], shrinks[half], sum);
        }
    }
};

}  // namespace sparkinfer::gpu
