// The vector primitives of 64-bit Arm with dot products. See vector.h.
#pragma once

#include <arm_neon.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace sparkinfer::cpu::neon {

constexpr const char* kName = "neon";
constexpr size_t kLanes = 4;
constexpr size_t kFloatTileInputs = 4;
constexpr ByteCodes kByteCodes = ByteCodes::kSigned;

using Floats = float32x4_t;
using Words = uint32x4_t;

inline uint16x4_t load_halves(const void* data) {
    return vreinterpret_u16_u8(vld1_u8(static_cast<const uint8_t*>(data)));
}
inline int16x4_t load_bytes(const void* data) {
    int32_t four;
    std::memcpy(&four, data, sizeof four);
    return vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(four))));
}
inline Floats widen_f16(uint16x4_t halves) {
    return vcvt_f32_f16(vreinterpret_f16_u16(halves));
}

inline Floats splat(float value) {
    return vdupq_n_f32(value);
}
inline Floats fma(Floats a, Floats b, Floats c) {
    return vfmaq_f32(c, a, b);
}
inline Floats load_f16(const void* data) {
    return widen_f16(load_halves(data));
}
inline Words load_u16(const void* data) {
    return vmovl_u16(load_halves(data));
}
inline Floats load_i8(const void* data) {
    return vcvtq_f32_s32(vmovl_s16(load_bytes(data)));
}
// E4M3 numbers, divided by 256: their bits then fit F16's.
inline Floats load_e4m3(const void* data) {
    const uint16x4_t shifted = vshl_n_u16(vreinterpret_u16_s16(load_bytes(data)), 7);
    return widen_f16(vbic_u16(shifted, vdup_n_u16(0x4000)));
}
// Lane i is word(i).
template <class Word>
SI_ALWAYS_INLINE Words make_words(const Word& word) {
    return Words{word(0), word(1), word(2), word(3)};
}
inline Floats splat_f16(uint16_t half) {
    return widen_f16(vdup_n_u16(half));
}
// The F16 number in the low half of each word.
inline Floats low_f16(Words value) {
    return widen_f16(vmovn_u32(value));
}

inline Words splat_quad(const void* data) {
    return vreinterpretq_u32_u8(vld1q_u8(static_cast<const uint8_t*>(data)));
}
// Quad i is the 16 bytes at address(i).
template <class Address>
SI_ALWAYS_INLINE Words load_quads(const Address& address) {
    return splat_quad(address(0));
}
inline FloatQuad sum_quads(Floats value) {
    return value;
}

// Words A and B of `left`, then words C and D of `right`.
template <int A, int B, int C, int D>
Words pick_words(Words left, Words right) {
    return __builtin_shufflevector(left, right, A, B, 4 + C, 4 + D);
}
// The bytes that `indices` name.
inline Words pick_bytes(Words value, Words indices) {
    return vreinterpretq_u32_u8(
        vqtbl1q_u8(vreinterpretq_u8_u32(value), vreinterpretq_u8_u32(indices)));
}

constexpr int operand_bits(int bits) {
    return bits < 8 ? 7 : 8;
}
// Partial sums have 32 bits, so no group is too long for them.
constexpr size_t words_per_partial(int /*bits*/) {
    return 8;
}
SI_ALWAYS_INLINE Words add_products(Words partial, Words weights, const int8_t* input,
                                    size_t word) {
    const int32x4_t sums = vreinterpretq_s32_u32(partial);
    const int8x16_t codes = vreinterpretq_s8_u32(weights);
    const int8x16_t quad = vld1q_s8(input + word / 4 * 16);
    switch (word % 4) {
        case 0: return vreinterpretq_u32_s32(vdotq_laneq_s32(sums, codes, quad, 0));
        case 1: return vreinterpretq_u32_s32(vdotq_laneq_s32(sums, codes, quad, 1));
        case 2: return vreinterpretq_u32_s32(vdotq_laneq_s32(sums, codes, quad, 2));
        default: return vreinterpretq_u32_s32(vdotq_laneq_s32(sums, codes, quad, 3));
    }
}
inline Words finish_partial(Words partial, uint16_t factor) {
    return partial * uint32_t{factor};
}

// It is assembly because GCC takes a function of prefetch builtins to have no effect, and drops its
// calls.
SI_ALWAYS_INLINE void prefetch_line(uintptr_t address) {
    asm volatile("prfm pldl1keep, [%0]" : : "r"(address));
}

// Compares the bits of 32 values, whose order is that of the magnitudes with NaN above all.
inline float largest_magnitude(const float* values) {
    Words largest{};
    SI_UNROLL
    for (size_t i = 0; i < 8; ++i) {
        largest = vmaxq_u32(largest, vreinterpretq_u32_f32(vabsq_f32(vld1q_f32(values + 4 * i))));
    }
    return __builtin_bit_cast(float, vmaxvq_u32(largest));
}

// codes = 32 values * factor, rounded to nearest even; and the sum of each 16 of them.
inline void round_to_codes(const float* values, float factor, int8_t* codes, int32_t (&sums)[2]) {
    const auto four = [&](size_t i) {
        return vqmovn_s32(vcvtnq_s32_f32(vld1q_f32(values + i) * factor));
    };
    const auto eight = [&](size_t i) { return vqmovn_s16(vcombine_s16(four(i), four(i + 4))); };
    SI_UNROLL
    for (size_t half = 0; half < 2; ++half) {
        const int8x16_t packed = vcombine_s8(eight(16 * half), eight(16 * half + 8));
        vst1q_s8(codes + 16 * half, packed);
        sums[half] = vaddlvq_s8(packed);
    }
}

}  // namespace sparkinfer::cpu::neon
