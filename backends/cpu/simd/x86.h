// The primitives that AVX2 and AVX-512 share. See vector.h.
#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

namespace sparkinfer::cpu::SI_SIMD {

// It is assembly because GCC takes a function of prefetch builtins to have no effect, and drops its
// calls.
SI_ALWAYS_INLINE void prefetch_line(uintptr_t address) {
    asm volatile("prefetcht0 %0" : : "m"(*reinterpret_cast<const char*>(address)));
}

// Lane i is word(first + i). The compiler's own way to build a vector takes more shuffles.
template <class Word>
SI_ALWAYS_INLINE __m256i make_eight_words(const Word& word, size_t first) {
    __m128i quads[2];
    SI_UNROLL
    for (__m128i& quad : quads) {
        quad = _mm_cvtsi32_si128(static_cast<int>(word(first)));
        quad = _mm_insert_epi32(quad, static_cast<int>(word(first + 1)), 1);
        quad = _mm_insert_epi32(quad, static_cast<int>(word(first + 2)), 2);
        quad = _mm_insert_epi32(quad, static_cast<int>(word(first + 3)), 3);
        first += 4;
    }
    return _mm256_set_m128i(quads[1], quads[0]);
}

// Compares the bits of 32 values, whose order is that of the magnitudes with NaN above all.
inline float largest_magnitude(const float* values) {
    __m256i largest = _mm256_setzero_si256();
    SI_UNROLL
    for (size_t i = 0; i < 4; ++i) {
        const __m256i bits = _mm256_castps_si256(_mm256_loadu_ps(values + 8 * i));
        largest = _mm256_max_epi32(largest, bits & _mm256_set1_epi32(INT32_MAX));
    }
    __m128i quad =
        _mm_max_epi32(_mm256_castsi256_si128(largest), _mm256_extracti128_si256(largest, 1));
    quad = _mm_max_epi32(quad, _mm_shuffle_epi32(quad, _MM_SHUFFLE(1, 0, 3, 2)));
    quad = _mm_max_epi32(quad, _mm_shuffle_epi32(quad, _MM_SHUFFLE(2, 3, 0, 1)));
    return _mm_cvtss_f32(_mm_castsi128_ps(quad));
}

// codes = 32 values * factor, rounded to nearest even; and the sum of each 16 of them.
inline void round_to_codes(const float* values, float factor, int8_t* codes, int32_t (&sums)[2]) {
    __m256i rounded[4];
    SI_UNROLL
    for (size_t i = 0; i < 4; ++i) {
        rounded[i] = _mm256_cvtps_epi32(_mm256_loadu_ps(values + 8 * i) * factor);
    }
    // Packing works within halves, and so deals the words out to them in turn.
    const __m256i packed = _mm256_packs_epi16(_mm256_packs_epi32(rounded[0], rounded[1]),
                                              _mm256_packs_epi32(rounded[2], rounded[3]));
    _mm256_storeu_si256(
        reinterpret_cast<__m256i_u*>(codes),
        _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    const __m256i fours =
        _mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), packed), _mm256_set1_epi16(1));
    const __m128i eights =
        _mm_add_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256(fours, 1));
    _mm_storeu_si64(sums, _mm_hadd_epi32(eights, eights));
}

}  // namespace sparkinfer::cpu::SI_SIMD
