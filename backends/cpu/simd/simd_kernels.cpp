#include "cpu/simd/simd_kernels.h"

namespace sparkinfer::cpu::SI_SIMD {
namespace {

Multiply find_multiply(si_type weights, si_value_kind input) {
    return input == SI_VALUE_Q8 ? find_q8_multiply(weights) : find_float_multiply(weights);
}

constexpr Kernels kKernels = {
    .name = kName,
    .head_multiple = kLanes,
    .strip_rows = kLanes,
    .uses_amx = false,
    .q8_bytes = q8_bytes,
    .quantise = quantise,
    .find_multiply = find_multiply,
    .find_fixed_multiply = find_fixed_multiply,
    .multiply_scratch_bytes = multiply_scratch_bytes,
    .sum_of_squares = sum_of_squares,
    .largest = largest,
    .exponentiate = exponentiate,
    .activate = activate,
    .gate_by_sigmoid = gate_by_sigmoid,
    .add_weighted_sum = add_weighted_sum,
    .convolve = convolve,
    .update_delta = update_delta,
};

}  // namespace

const Kernels& kernels() {
    return kKernels;
}

}  // namespace sparkinfer::cpu::SI_SIMD
