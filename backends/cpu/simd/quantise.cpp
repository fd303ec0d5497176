// The rule of SI_VALUE_Q8, one block of 32 at a time, into two lanes of an input span.
#include "cpu/simd/simd_kernels.h"
#include "cpu/simd/spans.h"

namespace sparkinfer::cpu::SI_SIMD {
namespace {

constexpr size_t kSpanBlocks = kSpanColumns / kQ8Block;

// Taken on the bits, whose order is that of the magnitudes with NaN above all.
float largest_magnitude(const __m256 (&parts)[4]) {
    __m256i largest = _mm256_setzero_si256();
    for (const __m256 part : parts) {
        largest =
            _mm256_max_epi32(largest, _mm256_castps_si256(part) & _mm256_set1_epi32(INT32_MAX));
    }
    __m128i quad =
        _mm_max_epi32(_mm256_castsi256_si128(largest), _mm256_extracti128_si256(largest, 1));
    quad = _mm_max_epi32(quad, _mm_shuffle_epi32(quad, _MM_SHUFFLE(1, 0, 3, 2)));
    quad = _mm_max_epi32(quad, _mm_shuffle_epi32(quad, _MM_SHUFFLE(2, 3, 0, 1)));
    return _mm_cvtss_f32(_mm_castsi128_ps(quad));
}

// Threads may fill different blocks of one span, so each writes its own two lanes and no more.
void store_block(std::byte* vector, size_t block, __m256i codes, float scale, __m128 sums) {
    std::byte* lanes =
        vector + block / kSpanBlocks * sizeof(InputSpan) + block % kSpanBlocks * 2 * sizeof(float);
    const auto put = [&](size_t offset, auto pair) {
        std::memcpy(lanes + offset, &pair, 2 * sizeof(float));
    };
    put(offsetof(InputSpan, codes), codes[0]);
    put(offsetof(InputSpan, codes) + sizeof(Words), codes[2]);
    put(offsetof(InputSpan, codes) + 2 * sizeof(Words), codes[1]);
    put(offsetof(InputSpan, codes) + 3 * sizeof(Words), codes[3]);
    put(offsetof(InputSpan, scale), _mm_set1_ps(scale));
    put(offsetof(InputSpan, sum), sums);
}

void quantise_block(const float* values, std::byte* vector, size_t block) {
    __m256 parts[4];
    for (size_t i = 0; i < 4; ++i) parts[i] = _mm256_loadu_ps(values + 8 * i);
    const float magnitude = largest_magnitude(parts);
    const float inverse = 127 / magnitude;
    const __m256 factor = _mm256_set1_ps(__builtin_isfinite(inverse) != 0 ? inverse : 0);
    __m256i rounded[4];
    for (size_t i = 0; i < 4; ++i) rounded[i] = _mm256_cvtps_epi32(parts[i] * factor);
    // Packing works within halves, and leaves the two groups' words paired in the order 0, 2, 1, 3.
    const __m256i codes = _mm256_packs_epi16(_mm256_packs_epi32(rounded[0], rounded[2]),
                                             _mm256_packs_epi32(rounded[1], rounded[3]));
    const __m256i fours =
        _mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), codes), _mm256_set1_epi16(1));
    __m128i sums = _mm_add_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256(fours, 1));
    sums = _mm_add_epi32(sums, _mm_unpackhi_epi64(sums, sums));
    const float scale = magnitude / 127;
    store_block(vector, block, codes, scale, _mm_cvtepi32_ps(sums) * scale);
}

}  // namespace

size_t q8_bytes(uint32_t width) {
    return spans_in(width) * sizeof(InputSpan);
}

void quantise(const float* values, uint32_t first, uint32_t count, uint32_t width,
              std::byte* vector) {
    for (size_t i = 0; i < count; i += kQ8Block)
        quantise_block(values + i, vector, (first + i) / kQ8Block);
    if (first + count < width) return;
    for (size_t block = width / kQ8Block; block % kSpanBlocks != 0; ++block) {
        store_block(vector, block, _mm256_setzero_si256(), 0, _mm_setzero_ps());
    }
}

}  // namespace sparkinfer::cpu::SI_SIMD
