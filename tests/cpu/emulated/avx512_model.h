// The AVX-512 intrinsics that the kernels use, on a CPU with AVX2. SIMDe has most. The conversions
// that it lacks are their AVX2 forms on each half.
#pragma once

#include <immintrin.h>
#include <simde/x86/avx512/blend.h>
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/extract.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/loadu.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/test.h>

#include <cstring>

#include "cpu/emulated/machine.h"

namespace avx512_model {

// The first or second half of a value, in the low bytes of a `Half`.
template <class Half, class Whole>
Half half_of(const Whole& whole, size_t index) {
    Half half{};
    std::memcpy(&half, reinterpret_cast<const char*>(&whole) + index * sizeof whole / 2,
                sizeof whole / 2);
    return half;
}

template <class Result, class Half, class Whole, class Map>
Result by_halves(const Whole& whole, const Map& map) {
    const struct {
        decltype(map(Half{})) low, high;
    } halves{map(half_of<Half>(whole, 0)), map(half_of<Half>(whole, 1))};
    return __builtin_bit_cast(Result, halves);
}

inline __m512 cvtph_ps(__m256i x) {
    return by_halves<__m512, __m128i>(x, [](__m128i half) { return _mm256_cvtph_ps(half); });
}
inline __m512i cvtepu16_epi32(__m256i x) {
    return by_halves<__m512i, __m128i>(x, [](__m128i half) { return _mm256_cvtepu16_epi32(half); });
}
inline __m512i cvtepi8_epi32(__m128i x) {
    return by_halves<__m512i, __m128i>(x, [](__m128i half) { return _mm256_cvtepi8_epi32(half); });
}
inline __m512 cvtepi32_ps(__m512i x) {
    return by_halves<__m512, __m256i>(x, [](__m256i half) { return _mm256_cvtepi32_ps(half); });
}
inline __m256i cvtepi32_epi16(__m512i x) {
    return by_halves<__m256i, __v8si>(
        x, [](__v8si half) { return __builtin_convertvector(half, __v8hi); });
}
inline __m512i inserti64x4(__m512i x, __m256i half, size_t index) {
    std::memcpy(reinterpret_cast<char*>(&x) + index * sizeof half, &half, sizeof half);
    return x;
}

[[gnu::noinline]] inline __m512i dpbusd_epi32(__m512i sums, __m512i left, __m512i right) {
    return simde_mm512_dpbusd_epi32(sparkinfer::cpu::emulated::machine().spoils_dots ? left : sums,
                                    left, right);
}

}  // namespace avx512_model

#undef _mm512_shuffle_ps
#undef _mm512_extractf64x4_pd
#undef _mm512_inserti64x4
#undef _mm512_mask_blend_epi16

#define _mm512_broadcast_i32x4 simde_mm512_broadcast_i32x4
#define _mm512_castps512_ps256 simde_mm512_castps512_ps256
#define _mm512_castps_pd simde_mm512_castps_pd
#define _mm512_castsi256_si512 simde_mm512_castsi256_si512
#define _mm512_extractf64x4_pd simde_mm512_extractf64x4_pd
#define _mm512_fmadd_ps simde_mm512_fmadd_ps
#define _mm512_loadu_si512 simde_mm512_loadu_si512
#define _mm512_mask_blend_epi16 simde_mm512_mask_blend_epi16
#define _mm512_mask_broadcast_i32x4 simde_mm512_mask_broadcast_i32x4
#define _mm512_permutex2var_epi16 simde_mm512_permutex2var_epi16
#define _mm512_set1_epi32 simde_mm512_set1_epi32
#define _mm512_set1_ps simde_mm512_set1_ps
#define _mm512_shuffle_epi8 simde_mm512_shuffle_epi8
#define _mm512_shuffle_ps simde_mm512_shuffle_ps
#define _mm512_test_epi16_mask simde_mm512_test_epi16_mask

#define _mm512_cvtepi32_epi16 avx512_model::cvtepi32_epi16
#define _mm512_cvtepi32_ps avx512_model::cvtepi32_ps
#define _mm512_cvtepi8_epi32 avx512_model::cvtepi8_epi32
#define _mm512_cvtepu16_epi32 avx512_model::cvtepu16_epi32
#define _mm512_cvtph_ps avx512_model::cvtph_ps
#define _mm512_dpbusd_epi32 avx512_model::dpbusd_epi32
#define _mm512_inserti64x4 avx512_model::inserti64x4
