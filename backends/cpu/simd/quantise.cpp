// The rule of SI_VALUE_Q8, one block of 32 at a time.
#include "cpu/simd/simd_kernels.h"
#include "cpu/simd/strips.h"

namespace sparkinfer::cpu::SI_SIMD {

size_t q8_bytes(uint32_t width) {
    return width / kQ8Block * sizeof(InputBlock);
}

void quantise(const float* values, uint32_t first, uint32_t count, std::byte* vector) {
    InputBlock* block = reinterpret_cast<InputBlock*>(vector) + first / kQ8Block;
    for (size_t i = 0; i < count; i += kQ8Block, ++block) {
        const float magnitude = largest_magnitude(values + i);
        const float inverse = 127 / magnitude;
        int32_t sums[2];
        round_to_codes(values + i, __builtin_isfinite(inverse) != 0 ? inverse : 0, block->codes,
                       sums);
        block->scale = magnitude / 127;
        block->sum = static_cast<float>(sums[0] + sums[1]);
        block->half_sums[0] = static_cast<float>(sums[0]);
        block->half_sums[1] = static_cast<float>(sums[1]);
    }
}

}  // namespace sparkinfer::cpu::SI_SIMD
