// The vector primitives of AVX-512. See vector.h.
#pragma once

#include <cstring>

#include "cpu/simd/x86.h"

namespace sparkinfer::cpu::avx512 {

constexpr const char* kName = "avx512";
constexpr size_t kLanes = 16;
constexpr size_t kFloatTileInputs = 6;
constexpr ByteCodes kByteCodes = ByteCodes::kUnsigned;

using Floats = float __attribute__((vector_size(64)));
using Words = uint32_t __attribute__((vector_size(64)));

inline __m512i raw(Words words) {
    return reinterpret_cast<__m512i>(words);
}
inline Words words(__m512i bits) {
    return reinterpret_cast<Words>(bits);
}

inline Floats splat(float value) {
    return _mm512_set1_ps(value);
}
inline Floats fma(Floats a, Floats b, Floats c) {
    return _mm512_fmadd_ps(a, b, c);
}
inline Floats load_f16(const void* data) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(static_cast<const __m256i_u*>(data)));
}
inline Words load_u16(const void* data) {
    return words(_mm512_cvtepu16_epi32(_mm256_loadu_si256(static_cast<const __m256i_u*>(data))));
}
inline Floats load_i8(const void* data) {
    return _mm512_cvtepi32_ps(
        _mm512_cvtepi8_epi32(_mm_loadu_si128(static_cast<const __m128i_u*>(data))));
}
// E4M3 numbers, divided by 256: their bits then fit F16's.
inline Floats load_e4m3(const void* data) {
    const __m256i shifted = _mm256_slli_epi16(
        _mm256_cvtepi8_epi16(_mm_loadu_si128(static_cast<const __m128i_u*>(data))), 7);
    return _mm512_cvtph_ps(_mm256_andnot_si256(_mm256_set1_epi16(0x4000), shifted));
}
// The entries that the halves of each word name. One permutation covers 64 of them.
template <size_t Entries>
SI_ALWAYS_INLINE Words look_up_halves(const uint16_t* table, Words indices) {
    if constexpr (Entries > 64) {
        constexpr size_t kHalf = Entries / 2;
        return words(_mm512_mask_blend_epi16(
            _mm512_test_epi16_mask(raw(indices), _mm512_set1_epi32(kHalf << 16 | kHalf)),
            raw(look_up_halves<kHalf>(table, indices)),
            raw(look_up_halves<kHalf>(table + kHalf, indices))));
    } else {
        return words(_mm512_permutex2var_epi16(_mm512_loadu_si512(table), raw(indices),
                                               _mm512_loadu_si512(table + 32)));
    }
}
// Lane i is word(i).
template <class Word>
SI_ALWAYS_INLINE Words make_words(const Word& word) {
    const __m256i low = make_eight_words(word, 0), high = make_eight_words(word, 8);
    return words(_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1));
}
inline Floats splat_f16(uint16_t half) {
    return _mm512_cvtph_ps(_mm256_set1_epi16(static_cast<int16_t>(half)));
}
// The F16 number in the low half of each word.
inline Floats low_f16(Words value) {
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(raw(value)));
}

// Quad i is the 16 bytes at address(i).
template <class Address>
SI_ALWAYS_INLINE Words load_quads(const Address& address) {
    const auto quad = [&](size_t i) {
        return _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(address(i)));
    };
    __m512i result = _mm512_broadcast_i32x4(quad(0));
    result = _mm512_mask_broadcast_i32x4(result, 0x00f0, quad(1));
    result = _mm512_mask_broadcast_i32x4(result, 0x0f00, quad(2));
    return words(_mm512_mask_broadcast_i32x4(result, 0xf000, quad(3)));
}
inline Words splat_quad(const void* data) {
    return words(_mm512_broadcast_i32x4(_mm_loadu_si128(static_cast<const __m128i_u*>(data))));
}
inline FloatQuad sum_quads(Floats value) {
    const __m256 halves = _mm512_castps512_ps256(value) +
                          _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(value), 1));
    return _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
}

// Within each quad: words A and B of `left`, then words C and D of `right`.
template <int A, int B, int C, int D>
Words pick_words(Words left, Words right) {
    return reinterpret_cast<Words>(_mm512_shuffle_ps(
        reinterpret_cast<__m512>(left), reinterpret_cast<__m512>(right), _MM_SHUFFLE(D, C, B, A)));
}
// Within each quad: the bytes that `indices` name.
inline Words pick_bytes(Words value, Words indices) {
    return words(_mm512_shuffle_epi8(raw(value), raw(indices)));
}

constexpr int operand_bits(int /*bits*/) {
    return 8;
}
// Partial sums have 32 bits, so no group is too long for them.
constexpr size_t words_per_partial(int /*bits*/) {
    return 8;
}
SI_ALWAYS_INLINE Words add_products(Words partial, Words weights, const int8_t* input,
                                    size_t word) {
    int32_t codes;
    std::memcpy(&codes, input + 4 * word, sizeof codes);
    return words(_mm512_dpbusd_epi32(raw(partial), raw(weights), _mm512_set1_epi32(codes)));
}
inline Words finish_partial(Words partial, uint16_t factor) {
    return partial * uint32_t{factor};
}

}  // namespace sparkinfer::cpu::avx512
