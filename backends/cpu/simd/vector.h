// The files of this folder are compiled once per instruction set, each into its own namespace,
// SI_SIMD. They must call no inline function from outside it, not even std::min: the linker could
// keep this copy, with its wider instructions, for the whole library. A test checks the symbols.
//
// A vector has kLanes floats or 32-bit words. A quad is one 16-byte part of it.
//
// Each set's header has the primitives. Of those for products of bytes, add_products adds each
// lane's four weights times one word of an input to a partial sum. That can take
// words_per_partial(bits) words, and finish_partial gives its value times a factor. Codes of `bits`
// bits are multiplied as those of operand_bits(bits) are.
#pragma once

#include <cstring>

#define SI_ALWAYS_INLINE [[gnu::always_inline]] inline
// Arrays of vectors stay in registers only if the loops over them are unrolled early.
#define SI_UNROLL _Pragma("GCC unroll 32")
#define SI_NO_UNROLL _Pragma("GCC unroll 1")

namespace sparkinfer::cpu {

using FloatQuad = float __attribute__((vector_size(16)));

// How add_products takes codes of 8 bits.
enum class ByteCodes { kUnsigned, kSigned, kNibbles };

}  // namespace sparkinfer::cpu

#if defined(SI_SET_AVX512)
// GCC 12 reports the deliberately undefined operands inside its own intrinsics.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#define SI_SIMD avx512
#include "cpu/simd/avx512.h"
#elif defined(SI_SET_NEON)
#define SI_SIMD neon
#include "cpu/simd/neon.h"
#elif defined(SI_SET_AVX_VNNI)
#define SI_SIMD avx_vnni
#include "cpu/simd/avx2.h"
#else
#define SI_SIMD avx2
#include "cpu/simd/avx2.h"
#endif

namespace sparkinfer::cpu::SI_SIMD {

constexpr size_t kCacheLine = 64;

using Ints = int32_t __attribute__((vector_size(sizeof(Words))));

constexpr size_t smaller(size_t left, size_t right) {
    return left < right ? left : right;
}

template <class Type = Floats>
Type load(const void* data) {
    Type value;
    std::memcpy(&value, data, sizeof value);
    return value;
}

template <class Type>
void store(float* data, Type value) {
    std::memcpy(data, &value, sizeof value);
}

// The first `count` lanes; the rest are `padding`.
inline Floats load_part(const float* data, size_t count, float padding = 0) {
    Floats value = splat(padding);
    std::memcpy(&value, data, count * sizeof(float));
    return value;
}

inline Floats to_floats(Words value) {
    return __builtin_convertvector(reinterpret_cast<Ints>(value), Floats);
}

constexpr uint32_t kZeroByte = 0x80;

// Each word becomes the four of its own bytes that the arguments number.
SI_ALWAYS_INLINE Words own_bytes(Words value, uint32_t first, uint32_t second = kZeroByte,
                                 uint32_t third = kZeroByte, uint32_t fourth = kZeroByte) {
    Words indices{};
    SI_UNROLL
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
        indices[lane] = (first | second << 8 | third << 16 | fourth << 24) + lane % 4 * 0x04040404;
    }
    return pick_bytes(value, indices);
}

// Multiplies the low half of each word by `low` and the high half by `high`, within 16 bits.
SI_ALWAYS_INLINE Words multiply_halves(Words value, uint32_t low, uint32_t high) {
    using Halves = uint16_t __attribute__((vector_size(sizeof(Words))));
    const Words factors = Words{} + (low | high << 16);
    return reinterpret_cast<Words>(reinterpret_cast<Halves>(value) *
                                   reinterpret_cast<Halves>(factors));
}

// Transposes each quad's 4 x 4 words.
SI_ALWAYS_INLINE void transpose(Words (&rows)[4]) {
    const Words first_low = pick_words<0, 1, 0, 1>(rows[0], rows[1]);
    const Words first_high = pick_words<2, 3, 2, 3>(rows[0], rows[1]);
    const Words second_low = pick_words<0, 1, 0, 1>(rows[2], rows[3]);
    const Words second_high = pick_words<2, 3, 2, 3>(rows[2], rows[3]);
    rows[0] = pick_words<0, 2, 0, 2>(first_low, second_low);
    rows[1] = pick_words<1, 3, 1, 3>(first_low, second_low);
    rows[2] = pick_words<0, 2, 0, 2>(first_high, second_high);
    rows[3] = pick_words<1, 3, 1, 3>(first_high, second_high);
}

// The sum of each vector's lanes. All four take the same tree, so a sum's place does not matter.
SI_ALWAYS_INLINE FloatQuad sum_lanes(Floats a, Floats b, Floats c, Floats d) {
    const auto fold = [](Floats left, Floats right) {
        const auto x = reinterpret_cast<Words>(left);
        const auto y = reinterpret_cast<Words>(right);
        return reinterpret_cast<Floats>(pick_words<0, 2, 0, 2>(x, y)) +
               reinterpret_cast<Floats>(pick_words<1, 3, 1, 3>(x, y));
    };
    return sum_quads(fold(fold(a, b), fold(c, d)));
}

SI_ALWAYS_INLINE float sum_lanes(Floats value) {
    return sum_lanes(value, value, value, value)[0];
}

// e^x = 2^n e^r with |r| <= ln(2) / 2, where seven terms of the series leave under 2^-26.
// It is 0 far below the normal numbers, so that products with it avoid slow subnormals.
inline Floats exp(Floats x) {
    constexpr float kLowest = -80;
    constexpr float kHighest = 88;
    constexpr float kRounder = 0x1.8p23F;  // adding it leaves an integer in the low bits
    constexpr float kLn2High = 0x1.62e4p-1F;
    constexpr float kLn2Low = 0x1.7f7d1cp-20F;
    const Floats bounded = x > kHighest ? splat(kHighest) : x;
    const Floats shifted = fma(bounded, splat(0x1.715476p0F), splat(kRounder));
    const Floats n = shifted - kRounder;
    const Floats r = fma(n, splat(-kLn2Low), fma(n, splat(-kLn2High), bounded));
    constexpr float kSeries[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    Floats sum = splat(1.0F / 5040);
    SI_UNROLL
    for (const float term : kSeries) sum = fma(sum, r, splat(term));
    const auto power = reinterpret_cast<Floats>((reinterpret_cast<Words>(shifted) + 127) << 23);
    return x < kLowest ? Floats{} : sum * power;
}

inline Floats sigmoid(Floats x) {
    return 1 / (1 + exp(-x));
}

// Requests `Bytes` from `ahead` past `data`, which may be beyond the end of the matrix.
template <size_t Bytes>
SI_ALWAYS_INLINE void prefetch(const void* data, size_t ahead) {
    constexpr size_t kEnd = Bytes != 0 ? Bytes : 1;  // a step may be less than a block
    SI_UNROLL
    for (size_t offset = 0; offset < kEnd; offset += kCacheLine) {
        prefetch_line(reinterpret_cast<uintptr_t>(data) + ahead + offset);
    }
}

// Calls tile(width, first) to cover `count` with tiles of up to Most, the width as a constant.
template <size_t Most, class Tile>
void cover(size_t count, const Tile& tile, size_t first = 0) {
    for (; first + Most <= count; first += Most) tile.template operator()<Most>(first);
    if constexpr (Most > 1) cover<Most - 1>(count, tile, first);
}

}  // namespace sparkinfer::cpu::SI_SIMD
