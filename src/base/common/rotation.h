// The rotation of MQ4V2, shared by host and device code: R = diag(after) * H * diag(before) / 16,
// where H[i][j] = (-1)^popcount(i & j) has order 256. R is orthogonal. Weights are stored as R w,
// so their inputs must be rotated alike.
//
// The order of the arithmetic in `rotate` is part of the format, so every backend gets its bits.
#pragma once

#include <cstdint>

#include "common/host_device.h"

namespace sparkinfer::rotation {

constexpr uint32_t kSize = 256;
constexpr float kNormaliser = 1.0F / 16;

// Bit i % 32 of word i / 32 is set if sign i is +1.
struct Signs {
    uint32_t words[kSize / 32];
};

constexpr Signs draw_signs(uint32_t state) {
    Signs signs = {};
    for (uint32_t i = 0; i < kSize; ++i) {
        state = 1103515245 * state + 12345;
        signs.words[i / 32] |= (state >> 16 & 1) << i % 32;
    }
    return signs;
}

SI_SHARED_TABLE Signs kBefore = draw_signs(42);
SI_SHARED_TABLE Signs kAfter = draw_signs(1042);

SI_HOST_DEVICE float sign(const Signs& signs, uint32_t index) {
    return (signs.words[index / 32] >> index % 32 & 1) != 0 ? 1.0F : -1.0F;
}

// Rotates kSize values in place.
inline void rotate(float* values) {
    for (uint32_t i = 0; i < kSize; ++i) values[i] *= sign(kBefore, i);
    for (uint32_t stride = 1; stride < kSize; stride *= 2) {
        for (uint32_t first = 0; first < kSize; first += 2 * stride) {
            for (uint32_t i = first; i < first + stride; ++i) {
                const float difference = values[i] - values[i + stride];
                values[i] += values[i + stride];
                values[i + stride] = difference;
            }
        }
    }
    for (uint32_t i = 0; i < kSize; ++i) values[i] *= sign(kAfter, i) * kNormaliser;
}

}  // namespace sparkinfer::rotation
