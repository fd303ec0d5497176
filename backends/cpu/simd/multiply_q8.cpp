// The products of the types whose codes are plain integers.
#include "cpu/simd/multiply_spans.h"
#include "cpu/simd/simd_kernels.h"

namespace sparkinfer::cpu::SI_SIMD {
namespace {

template <size_t Columns>
Multiply find(si_type weights) {
    switch (weights) {
        case SI_TYPE_Q4_0: return multiply_spans<SmallFormat<BlockQ4_0>, Columns>;
        case SI_TYPE_Q4_1: return multiply_spans<SmallFormat<BlockQ4_1>, Columns>;
        case SI_TYPE_Q5_0: return multiply_spans<SmallFormat<BlockQ5_0>, Columns>;
        case SI_TYPE_Q5_1: return multiply_spans<SmallFormat<BlockQ5_1>, Columns>;
        case SI_TYPE_Q8_0: return multiply_spans<SmallFormat<BlockQ8_0>, Columns>;
        case SI_TYPE_Q4_K: return multiply_spans<MinimumFormat<BlockQ4_K>, Columns>;
        case SI_TYPE_Q5_K: return multiply_spans<MinimumFormat<BlockQ5_K>, Columns>;
        case SI_TYPE_Q6_K: return multiply_spans<Q6Format, Columns>;
        case SI_TYPE_MQ4V2: return multiply_spans<Mq4V2Format, Columns>;
        default: return nullptr;
    }
}

}  // namespace

Multiply find_q8_multiply(si_type weights) {
    switch (weights) {
        case SI_TYPE_Q2_K: return multiply_spans<Q2Format, 0>;
        case SI_TYPE_Q3_K: return multiply_spans<Q3Format, 0>;
        default: break;
    }
    const Multiply found = find<0>(weights);
    return found != nullptr ? found : find_codebook_multiply(weights);
}

Multiply find_fixed_multiply(si_type weights) {
    return find<kFixedColumns>(weights);
}

size_t multiply_scratch_bytes(uint32_t columns) {
    return kTileRows * spans_in(columns) * sizeof(WeightSpan);
}

}  // namespace sparkinfer::cpu::SI_SIMD
