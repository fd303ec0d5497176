// The vector primitives of AVX2. See vector.h.
#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

namespace sparkinfer::cpu::avx2 {

constexpr const char* kName = "avx2";
constexpr size_t kLanes = 8;
// Tiles of weight rows by inputs whose operands and sums fit the 16 registers.
constexpr size_t kStreamInputs = 4, kQ8TileRows = 1, kQ8TileInputs = 4, kFloatTileInputs = 3;
// Whether dot_codes takes 8-bit weights as signed bytes, or wants every code unsigned.
constexpr bool kSignedCodes = true;

using Floats = float __attribute__((vector_size(32)));
using Words = uint32_t __attribute__((vector_size(32)));

inline __m256i raw(Words words) {
    return reinterpret_cast<__m256i>(words);
}
inline Words words(__m256i bits) {
    return reinterpret_cast<Words>(bits);
}

inline Floats splat(float value) {
    return _mm256_set1_ps(value);
}
inline Floats fma(Floats a, Floats b, Floats c) {
    return _mm256_fmadd_ps(a, b, c);
}
inline Floats load_f16(const void* data) {
    return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i_u*>(data)));
}
inline Words load_u16(const void* data) {
    return words(_mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i_u*>(data))));
}
inline Floats load_i8(const void* data) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(data)));
}
// E4M3 numbers, divided by 256: their bits then fit F16's.
inline Floats load_e4m3(const void* data) {
    const __m128i shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadu_si64(data)), 7);
    return _mm256_cvtph_ps(_mm_andnot_si128(_mm_set1_epi16(0x4000), shifted));
}
inline Words gather(const uint32_t* table, Words indices) {
    return words(_mm256_i32gather_epi32(reinterpret_cast<const int*>(table), raw(indices), 4));
}
inline Floats splat_f16(uint16_t half) {
    return _mm256_cvtph_ps(_mm_set1_epi16(static_cast<int16_t>(half)));
}
// The F16 number in the low half of each word.
inline Floats low_f16(Words value) {
    const __m256i halves = raw(value & 0xffff);
    return _mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

// Quad i is the 16 bytes at address(i).
template <class Address>
[[gnu::always_inline]] inline Words load_quads(const Address& address) {
    return words(_mm256_loadu2_m128i(reinterpret_cast<const __m128i_u*>(address(1)),
                                     reinterpret_cast<const __m128i_u*>(address(0))));
}
inline Words splat_quad(const void* data) {
    return words(_mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i_u*>(data))));
}
inline __m128 sum_quads(Floats value) {
    return _mm256_castps256_ps128(value) + _mm256_extractf128_ps(value, 1);
}

// Within each quad: words A and B of `left`, then words C and D of `right`.
template <int A, int B, int C, int D>
Words pick_words(Words left, Words right) {
    return reinterpret_cast<Words>(_mm256_shuffle_ps(
        reinterpret_cast<__m256>(left), reinterpret_cast<__m256>(right), _MM_SHUFFLE(D, C, B, A)));
}
// Within each quad: the bytes that `indices` name.
inline Words pick_bytes(Words value, Words indices) {
    return words(_mm256_shuffle_epi8(raw(value), raw(indices)));
}

// Each lane's sum of the 16 products of its bytes in the four vectors. Products are summed in 16
// bits for as long as codes of this many bits cannot overflow. Unsigned 8-bit codes would at once,
// so they stay signed and lend their sign to the input.
template <int Bits>
Words dot_codes(const Words (&weights)[4], const Words (&inputs)[4]) {
    const auto pairs = [&](size_t i) {
        const __m256i weight = raw(weights[i]);
        if constexpr (Bits < 8) return _mm256_maddubs_epi16(weight, raw(inputs[i]));
        return _mm256_maddubs_epi16(_mm256_abs_epi8(weight),
                                    _mm256_sign_epi8(raw(inputs[i]), weight));
    };
    const auto fours = [&](size_t i) { return _mm256_add_epi16(pairs(i), pairs(i + 1)); };
    const auto widen = [](__m256i sums) {
        return words(_mm256_madd_epi16(sums, _mm256_set1_epi16(1)));
    };
    if constexpr (Bits <= 5) return widen(_mm256_add_epi16(fours(0), fours(2)));
    if constexpr (Bits == 6) return widen(fours(0)) + widen(fours(2));
    return widen(pairs(0)) + widen(pairs(1)) + widen(pairs(2)) + widen(pairs(3));
}

}  // namespace sparkinfer::cpu::avx2
