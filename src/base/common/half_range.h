// The powers of two that bring values into F16's range.
//
// Prefill multiplies F16 operands, which end at 65,504 and lose precision below 2^-14. So each
// matrix, and each vector of activations, is multiplied by a power of two before it is rounded, and
// the products are divided by both. That is exact, and for ordinary values both factors are 1.
#pragma once

#include <cstdint>

#include "common/host_device.h"

namespace sparkinfer {

// A largest magnitude from 2^kLeast up to 2^kEnd is ordinary. Any other is moved to 2^kTarget.
constexpr int32_t kLeastOrdinaryExponent = -8, kEndOfOrdinaryExponents = 15, kTargetExponent = 13;

// The exponent of the factor, for values whose largest magnitude has these F32 bits.
SI_HOST_DEVICE int32_t half_shift(uint32_t largest_bits) {
    const int32_t exponent = static_cast<int32_t>(largest_bits >> 23) - 127;
    const bool is_ordinary =
        exponent >= kLeastOrdinaryExponent && exponent < kEndOfOrdinaryExponents;
    if (is_ordinary || largest_bits == 0 || exponent == 128) return 0;
    // The factor and its inverse must both be normal numbers.
    return kTargetExponent - exponent < 126 ? kTargetExponent - exponent : 126;
}

// A Q8 cache block with a larger scale has values that F16 cannot hold.
constexpr float kLargestCacheScale = 512;

}  // namespace sparkinfer
