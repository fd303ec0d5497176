// The last inputs of one channel of a causal convolution.
#pragma once

#include "gpu/kernels/maths.cuh"

namespace sparkinfer::gpu {

struct ConvWindow {
    float older, old, last;

    SI_DEVICE_FN void push(float value) { *this = {old, last, value}; }
    [[nodiscard]] SI_DEVICE_FN float sum(float4 taps, float value) const {
        return fmaf(taps.w, value, fmaf(taps.z, last, fmaf(taps.y, old, taps.x * older)));
    }
    [[nodiscard]] SI_DEVICE_FN float activate(float4 taps, float value) const {
        return silu(sum(taps, value));
    }
};

}  // namespace sparkinfer::gpu
