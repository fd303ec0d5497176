// The vector primitives of AVX2, with or without AVX-VNNI. See vector.h.
#pragma once

#include <cstring>

#include "cpu/simd/x86.h"

namespace sparkinfer::cpu::SI_SIMD {

constexpr size_t kLanes = 8;
constexpr size_t kFloatTileInputs = 3;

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
// Lane i is word(i).
template <class Word>
SI_ALWAYS_INLINE Words make_words(const Word& word) {
    return words(make_eight_words(word, 0));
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
SI_ALWAYS_INLINE Words load_quads(const Address& address) {
    return words(_mm256_loadu2_m128i(reinterpret_cast<const __m128i_u*>(address(1)),
                                     reinterpret_cast<const __m128i_u*>(address(0))));
}
inline Words splat_quad(const void* data) {
    return words(_mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i_u*>(data))));
}
inline FloatQuad sum_quads(Floats value) {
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

SI_ALWAYS_INLINE __m256i splat_word(const int8_t* input, size_t word) {
    int32_t codes;
    std::memcpy(&codes, input + 4 * word, sizeof codes);
    return _mm256_set1_epi32(codes);
}

#ifdef SI_SET_AVX_VNNI

constexpr const char* kName = "avx_vnni";
constexpr ByteCodes kByteCodes = ByteCodes::kUnsigned;

constexpr int operand_bits(int /*bits*/) {
    return 8;
}
constexpr size_t words_per_partial(int /*bits*/) {
    return 8;
}
SI_ALWAYS_INLINE Words add_products(Words partial, Words weights, const int8_t* input,
                                    size_t word) {
    return words(_mm256_dpbusd_avx_epi32(raw(partial), raw(weights), splat_word(input, word)));
}
inline Words finish_partial(Words partial, uint16_t factor) {
    return partial * uint32_t{factor};
}

#else

constexpr const char* kName = "avx2";
constexpr ByteCodes kByteCodes = ByteCodes::kNibbles;

constexpr int operand_bits(int bits) {
    return bits < 4 ? 4 : bits;
}
// A lane has two partial sums of 16 bits, and each takes two products from a word. These are the
// most words whose codes cannot overflow them: 8 * 2 * 15 * 127 < 2^15.
constexpr size_t words_per_partial(int bits) {
    return bits <= 4 || bits == 8 ? 8 : size_t{128} >> bits;
}
SI_ALWAYS_INLINE Words add_products(Words partial, Words weights, const int8_t* input,
                                    size_t word) {
    __m256i sums =
        _mm256_add_epi16(raw(partial), _mm256_maddubs_epi16(raw(weights), splat_word(input, word)));
    // Otherwise the compiler regroups the additions, and runs out of registers.
    asm("" : "+x"(sums));
    return words(sums);
}
inline Words finish_partial(Words partial, uint16_t factor) {
    return words(_mm256_madd_epi16(raw(partial), _mm256_set1_epi16(static_cast<int16_t>(factor))));
}

#endif

}  // namespace sparkinfer::cpu::SI_SIMD
