// Scalar functions that the steps and the portable kernels share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "blocks/half.h"
#include "cpu/kernels.h"

namespace sparkinfer::cpu {

template <class Number>
constexpr Number divide_up(Number count, std::type_identity_t<Number> unit) {
    return (count + unit - 1) / unit;
}

inline float sigmoid(float x) {
    return 1 / (1 + std::exp(-x));
}

inline float silu(float x) {
    return x * sigmoid(x);
}

// (1 + tanh(y)) / 2 is sigmoid(2 y), which does not cancel.
inline float gelu(float x) {
    return x * sigmoid(1.5957691F * (x + 0.044715F * x * x * x));
}

inline float softplus(float x) {
    return x > 20 ? x : std::log1p(std::exp(x));
}

// For a cache. What F16 cannot hold becomes a NaN, which reaches the logits; an infinite key could
// instead drop out of the softmax unnoticed.
inline uint16_t checked_f16(float value) {
    const uint16_t half = f32_to_f16(value);
    return (half & 0x7fff) == 0x7c00 ? 0x7e00 : half;
}

// The rule of SI_VALUE_F16: the precision of F16, in the range of F32.
inline float round_as_f16(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    if (!std::isfinite(value)) return value;
    return std::bit_cast<float>((bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffU);
}

// The rule of SI_VALUE_Q8; returns the scale, which a NaN among the values makes NaN.
inline float quantise_block(const float* values, int8_t* codes) {
    float magnitude = 0;
    for (uint32_t i = 0; i < kQ8Block; ++i) {
        if (std::isnan(values[i]) || std::abs(values[i]) > magnitude)
            magnitude = std::abs(values[i]);
    }
    const float inverse = 127 / magnitude;
    for (uint32_t i = 0; i < kQ8Block; ++i) {
        codes[i] =
            static_cast<int8_t>(std::isfinite(inverse) ? std::lrint(values[i] * inverse) : 0);
    }
    return magnitude / 127;
}

// `output` may be `input`, and `weight` may be null.
inline void normalise(const Kernels& kernels, const float* input, const float* weight,
                      uint32_t count, float epsilon, float* output) {
    const float mean = kernels.sum_of_squares(input, count) / static_cast<float>(count);
    const float inverse = 1 / std::sqrt(mean + epsilon);
    if (weight == nullptr) {
        for (uint32_t i = 0; i < count; ++i) output[i] = input[i] * inverse;
        return;
    }
    for (uint32_t i = 0; i < count; ++i) output[i] = (input[i] * inverse) * weight[i];
}

// Writes each pair's scaled cosine and sine.
inline void find_rotations(const float* frequencies, size_t pairs, uint32_t position, float scale,
                           float* rotations) {
    for (size_t i = 0; i < pairs; ++i) {
        const double angle = static_cast<double>(position) * frequencies[i];
        rotations[2 * i] = static_cast<float>(std::cos(angle) * scale);
        rotations[2 * i + 1] = static_cast<float>(std::sin(angle) * scale);
    }
}

inline void rotate(const float* rotations, size_t pairs, si_rope_pairing pairing, float* values) {
    const bool adjacent = pairing == SI_ROPE_ADJACENT;
    for (size_t i = 0; i < pairs; ++i) {
        float& first = values[adjacent ? 2 * i : i];
        float& second = values[adjacent ? 2 * i + 1 : i + pairs];
        const float x = first;
        const float y = second;
        first = x * rotations[2 * i] - y * rotations[2 * i + 1];
        second = x * rotations[2 * i + 1] + y * rotations[2 * i];
    }
}

}  // namespace sparkinfer::cpu
