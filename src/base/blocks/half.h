// Conversions between F32 and the narrower float types.
#pragma once

#include <bit>
#include <cstdint>

namespace sparkinfer {

inline float f16_to_f32(uint16_t half) {
    const uint32_t sign = static_cast<uint32_t>(half & 0x8000) << 16;
    const uint32_t magnitude = half & 0x7fffU;
    // Subnormals avoid F32 subnormals, which the host application may have set to flush to zero.
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const uint32_t rebias = magnitude >= 0x7c00 ? (255 - 31) << 23 : (127 - 15) << 23;
    return std::bit_cast<float>(sign |
                                (magnitude < 0x400 ? subnormal : (magnitude << 13) + rebias));
}

// Rounds to nearest even; values from 65520 up become infinite.
inline uint16_t f32_to_f16(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t sign = (bits >> 16) & 0x8000;
    const uint32_t magnitude = bits & 0x7fffffff;
    uint32_t half = 0;
    if (magnitude > 0x7f800000) {
        half = 0x7e00;
    } else if (magnitude >= std::bit_cast<uint32_t>(65520.0F)) {
        half = 0x7c00;
    } else if (magnitude < std::bit_cast<uint32_t>(0x1p-14F)) {
        // Floats near 0.5 are 2^-24 apart, as F16 subnormals are, so the addition rounds.
        half = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7ff;
    } else {
        half = (magnitude - ((127 - 15) << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    }
    return static_cast<uint16_t>(sign | half);
}

inline float bf16_to_f32(uint16_t half) {
    return std::bit_cast<float>(static_cast<uint32_t>(half) << 16);
}

// Rounds to nearest even.
inline uint16_t f32_to_bf16(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    if ((bits & 0x7fffffff) > 0x7f800000) return static_cast<uint16_t>((bits >> 16) | 0x40);
    return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

constexpr bool is_e4m3_nan(uint8_t code) {
    return (code & 0x7f) == 0x7f;
}

// The code must not be NaN. Its bits are those of an F16 number 256 times smaller.
inline float e4m3_to_f32(uint8_t code) {
    return 256 * f16_to_f32(static_cast<uint16_t>((code & 0x80) << 8 | (code & 0x7f) << 7));
}

}  // namespace sparkinfer
