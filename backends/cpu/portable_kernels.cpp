// The specification of every backend's arithmetic, one value at a time. Long sums are taken in
// double precision, so that a comparison with them shows the other kernel's error alone.
#include <algorithm>
#include <cmath>
#include <limits>

#include "blocks/blocks.h"
#include "cpu/kernels.h"
#include "cpu/scalar_maths.h"

namespace sparkinfer::cpu {
namespace {

struct Q8Block {
    float scale;
    int8_t codes[kQ8Block];
};

size_t q8_bytes(uint32_t width) {
    return width / kQ8Block * sizeof(Q8Block);
}

void quantise(const float* values, uint32_t first, uint32_t count, std::byte* vector) {
    Q8Block* block = reinterpret_cast<Q8Block*>(vector) + first / kQ8Block;
    for (uint32_t i = 0; i < count; i += kQ8Block, ++block) {
        block->scale = quantise_block(values + i, block->codes);
    }
}

double dot(const float* left, const float* right, uint32_t count) {
    double sum = 0;
    for (uint32_t i = 0; i < count; ++i) sum += static_cast<double>(left[i]) * right[i];
    return sum;
}

double dot(const float* left, const Q8Block* right, uint32_t count) {
    double sum = 0;
    for (uint32_t first = 0; first < count; first += kQ8Block, ++right) {
        double block_sum = 0;
        for (uint32_t i = 0; i < kQ8Block; ++i) {
            block_sum += static_cast<double>(left[first + i]) * right->codes[i];
        }
        sum += block_sum * right->scale;
    }
    return sum;
}

template <class Input>
void multiply(const Multiplication& job) {
    auto* weights = reinterpret_cast<float*>(job.scratch);
    for (uint32_t row = 0; row < job.rows; ++row) {
        dequantise_row(job.type, job.weights + row * job.row_bytes, weights, job.columns);
        for (uint32_t i = 0; i < job.input_count; ++i) {
            const auto* input = reinterpret_cast<const Input*>(job.inputs[i]);
            job.products[i * job.product_stride + row] =
                static_cast<float>(dot(weights, input, job.columns));
        }
    }
}

Multiply find_multiply(si_type /*weights*/, si_value_kind input) {
    return input == SI_VALUE_Q8 ? multiply<Q8Block> : multiply<float>;
}

Multiply find_fixed_multiply(si_type /*weights*/) {
    return nullptr;
}

size_t multiply_scratch_bytes(uint32_t columns) {
    return columns * sizeof(float);
}

float sum_of_squares(const float* values, uint32_t count) {
    return static_cast<float>(dot(values, values, count));
}

float largest(const float* values, uint32_t count) {
    float best = values[0];
    for (uint32_t i = 0; i < count; ++i) {
        if (!std::isfinite(values[i])) return std::numeric_limits<float>::quiet_NaN();
        best = std::max(best, values[i]);
    }
    return best;
}

float exponentiate(float* values, uint32_t count, float shift) {
    double sum = 0;
    for (uint32_t i = 0; i < count; ++i) {
        values[i] = std::exp(values[i] - shift);
        sum += values[i];
    }
    return static_cast<float>(sum);
}

float limit(float value, float bound) {
    return bound == 0 ? value : bound * std::tanh(value * (1 / bound));
}

float activated(float gate, float up, si_activation act) {
    switch (act.gating) {
        case SI_GATING_SILU: break;
        case SI_GATING_GELU: return gelu(gate) * up;
        case SI_GATING_RELU: return std::max(gate, 0.0F) * up;
        case SI_GATING_CLAMPED:
            gate = std::min(gate, act.gate_limit);
            return gate * sigmoid(1.702F * gate) *
                   (std::clamp(up, -act.up_limit, act.up_limit) + 1);
    }
    return (limit(gate, act.gate_limit) * sigmoid(gate)) * limit(up, act.up_limit);
}

void activate(float* values, const float* gates, uint32_t count, si_activation act) {
    for (uint32_t i = 0; i < count; ++i) values[i] = activated(gates[i], values[i], act);
}

void gate_by_sigmoid(float* values, const float* gates, uint32_t count) {
    for (uint32_t i = 0; i < count; ++i) values[i] *= sigmoid(gates[i]);
}

void add_weighted_sum(const WeightedSum& job) {
    float values[kSmallBlock];
    for (uint32_t row = 0; row < job.rows; ++row) {
        for (uint32_t first = 0; first < job.columns; first += kSmallBlock) {
            const uint32_t count = std::min(kSmallBlock, job.columns - first);
            dequantise_row(job.type, job.values + row * job.row_bytes + row_bytes(job.type, first),
                           values, count);
            for (uint32_t set = 0; set < job.sets; ++set) {
                const float factor = job.factors[set * job.factor_stride + row];
                float* sums = job.sums + set * job.sum_stride + first;
                for (uint32_t i = 0; i < count; ++i) sums[i] += factor * values[i];
            }
        }
    }
}

void convolve(const float* taps, const float* const* inputs, uint32_t count, float* output) {
    for (size_t i = 0; i < count; ++i) {
        float sum = 0;
        for (size_t t = 0; t < SI_CONV_TAPS; ++t) sum += taps[i * SI_CONV_TAPS + t] * inputs[t][i];
        output[i] = silu(sum);
    }
}

void update_delta(const DeltaUpdate& job) {
    for (size_t row = 0; row < job.rows; ++row) {
        float* state = job.to + row * job.size;
        for (size_t i = 0; i < job.size; ++i) {
            const float decay = job.decays != nullptr ? job.decays[i] : job.decay;
            state[i] = decay * job.from[row * job.size + i];
        }
        const auto prediction =
            job.only_adds ? 0 : static_cast<float>(dot(state, job.key, job.size));
        const float correction = job.strength * (job.value[row] - prediction);
        for (size_t i = 0; i < job.size; ++i) state[i] += correction * job.key[i];
        job.output[row] = static_cast<float>(dot(state, job.query, job.size));
    }
}

constexpr Kernels kKernels = {
    .name = "portable",
    .head_multiple = 1,
    .strip_rows = 0,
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

const Kernels& portable_kernels() {
    return kKernels;
}

}  // namespace sparkinfer::cpu
