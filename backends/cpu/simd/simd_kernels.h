// The vector kernels, as Kernels describes them.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/vector.h"

namespace sparkinfer::cpu::SI_SIMD {

size_t q8_bytes(uint32_t width);
void quantise(const float* values, uint32_t first, uint32_t count, std::byte* vector);
Multiply find_q8_multiply(si_type weights);
Multiply find_codebook_multiply(si_type weights);
Multiply find_grid_multiply(si_type weights);
Multiply find_fixed_multiply(si_type weights);
size_t multiply_scratch_bytes(uint32_t columns);

Multiply find_float_multiply(si_type weights);
void add_weighted_sum(const WeightedSum& job);

float sum_of_squares(const float* values, uint32_t count);
float largest(const float* values, uint32_t count);
float exponentiate(float* values, uint32_t count, float shift);
void activate(float* values, const float* gates, uint32_t count, si_activation act);
void gate_by_sigmoid(float* values, const float* gates, uint32_t count);

void convolve(const float* taps, const float* const* inputs, uint32_t count, float* output);
void update_delta(const DeltaUpdate& job);

}  // namespace sparkinfer::cpu::SI_SIMD
