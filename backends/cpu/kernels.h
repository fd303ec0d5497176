// The arithmetic that the steps are made of: one table per instruction set.
// Each result depends on its own operands alone, never on how many are computed in one call.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device.h"

namespace sparkinfer::cpu {

constexpr uint32_t kQ8Block = 32;
// The most weight rows in one multiplication with Q8 inputs, and so in one task.
constexpr uint32_t kTileRows = 32;

// products[input * product_stride + row] = weights[row] . inputs[input]
// With Q8 inputs the stride is kTileRows, and all that many products may be written.
struct Multiplication {
    si_type type;
    const std::byte* weights;  // consecutive rows
    size_t row_bytes;
    uint32_t rows, columns;
    const std::byte* const* inputs;  // floats, or the set's Q8 layout
    uint32_t input_count;
    float* products;
    size_t product_stride;
    std::byte* scratch;  // multiply_scratch_bytes(columns), aligned to 64
    // With Q8 inputs only.
    bool interleaved = false;  // in strips of the set's strip_rows, and whole tiles
    bool use_amx = false;
};
using Multiply = void (*)(const Multiplication&);

// sums[set * sum_stride + i] += the sum over rows of factors[set * factor_stride + row] * row[i]
struct WeightedSum {
    si_type type;  // F16 or Q8_0
    const std::byte* values;
    size_t row_bytes;
    uint32_t rows, columns, sets;
    const float* factors;
    size_t factor_stride;
    float* sums;
    size_t sum_stride;
    const std::byte* next = nullptr;  // rows that will be read soon, if any
};

// One token's update of `rows` rows of a state matrix, each of `size` values:
//     s = decay * from[row];   to[row] = s + strength * (value[row] - s . key) * key
//     output[row] = to[row] . query
// If it `only_adds`, s . key is left out.
struct DeltaUpdate {
    const float* from;
    float* to;  // may be `from`
    uint32_t rows, size;
    const float *query, *key, *value;
    float decay, strength;
    const float* decays;  // one for each column, instead of `decay`; or null
    float* output;
    bool only_adds = false;
};

struct Kernels {
    const char* name;
    uint32_t head_multiple;  // of the head sizes that the last three kernels take
    uint32_t strip_rows;     // of the interleaved layout that it reads, or 0
    bool uses_amx;           // in wide plans

    size_t (*q8_bytes)(uint32_t width);
    // Writes values [first, first + count) of a Q8 vector; both are multiples of 32.
    void (*quantise)(const float* values, uint32_t first, uint32_t count, std::byte* vector);

    // Null if the set has no such kernel.
    Multiply (*find_multiply)(si_type weights, si_value_kind input);
    // The same kernel for Q8 inputs of SI_FIXED_COLUMNS, or null.
    Multiply (*find_fixed_multiply)(si_type weights);
    size_t (*multiply_scratch_bytes)(uint32_t columns);

    float (*sum_of_squares)(const float* values, uint32_t count);
    // NaN if any value is not finite.
    float (*largest)(const float* values, uint32_t count);
    // values = exp(values - shift), none of which exceeds it; returns their sum.
    float (*exponentiate)(float* values, uint32_t count, float shift);
    // values = act(gates, values), and values *= sigmoid(gates).
    void (*activate)(float* values, const float* gates, uint32_t count, si_activation act);
    void (*gate_by_sigmoid)(float* values, const float* gates, uint32_t count);

    void (*add_weighted_sum)(const WeightedSum&);
    // output[i] = silu(the sum over t of taps[i * SI_CONV_TAPS + t] * inputs[t][i])
    void (*convolve)(const float* taps, const float* const* inputs, uint32_t count, float* output);
    void (*update_delta)(const DeltaUpdate&);
};

const Kernels& portable_kernels();
// Not to be called on a CPU that lacks the set.
namespace avx2 {
const Kernels& kernels();
}
namespace avx_vnni {
const Kernels& kernels();
}
namespace avx512 {
const Kernels& kernels();
}
namespace neon {
const Kernels& kernels();
}

}  // namespace sparkinfer::cpu
