// MXFP8, as si_prepared_experts rounds its activations; shared by host and device code.
//
// A block of 32 values has an exponent e, chosen from its largest magnitude (NaNs aside). Each
// value v becomes the code to_e4m3(v * inverse_scale(e)), which stands for
// from_e4m3(code) * scale(e).
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "common/host_device.h"

namespace sparkinfer::mxfp8 {

constexpr uint32_t kBlock = 32;
constexpr float kLargestElement = 448;

SI_HOST_DEVICE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

SI_HOST_DEVICE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// For the experts' input: largest / 448, rounded up to a power of two.
SI_HOST_DEVICE uint32_t input_exponent(float largest) {
    return (bits_of(fmaxf(largest, 1e-10F) * (1 / kLargestElement)) + 0x7fffff) >> 23;
}

// For the activation between the two stages: the scaled largest value lies in [192, 384).
SI_HOST_DEVICE uint32_t activation_exponent(float largest) {
    const uint32_t nearest = (bits_of(largest) + 0x400000) >> 23;
    return nearest > 8 ? nearest - 8 : 0;
}

// 2^(exponent - 127)
SI_HOST_DEVICE float scale(uint32_t exponent) {
    return float_of(exponent != 0 ? exponent << 23 : 0x400000);
}

// Not finite for the exponent of an infinite input, so that its block cannot pass for numbers.
SI_HOST_DEVICE float inverse_scale(uint32_t exponent) {
    return float_of((254 - exponent) << 23);
}

// To nearest even, saturating. What is not finite becomes NaN.
SI_HOST_DEVICE uint8_t to_e4m3(float value) {
    const uint32_t sign = bits_of(value) >> 24 & 0x80;
    if ((bits_of(value) & 0x7f800000) == 0x7f800000) return static_cast<uint8_t>(sign | 0x7f);
    const float magnitude = fminf(fabsf(value), kLargestElement);
    const uint32_t bits = bits_of(magnitude);
    const uint32_t code = magnitude < 0x1p-6F
                              ? static_cast<uint32_t>(rintf(magnitude * 0x1p9F))
                              : ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3);
    return static_cast<uint8_t>(sign | code);
}

SI_HOST_DEVICE float from_e4m3(uint8_t code) {
    const uint32_t rest = code & 0x7fU;
    if (rest == 0x7f) return float_of(0x7fc00000);
    const float magnitude =
        rest < 8 ? static_cast<float>(rest) * 0x1p-9F : float_of((rest + (120 << 3)) << 20);
    return code < 0x80 ? magnitude : -magnitude;
}

// What a value stands for in a block with this exponent.
SI_HOST_DEVICE float rounded(float value, uint32_t exponent) {
    return from_e4m3(to_e4m3(value * inverse_scale(exponent))) * scale(exponent);
}

}  // namespace sparkinfer::mxfp8
