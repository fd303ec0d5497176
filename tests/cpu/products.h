// Drives a kernel set's products directly, for the tests and the benchmark.
#pragma once

#include <cstring>
#include <vector>

#include "blocks/blocks.h"
#include "conformance/random.h"
#include "cpu/buffer.h"
#include "cpu/interleave.h"
#include "cpu/kernels.h"

namespace sparkinfer::cpu {

inline si_weight matrix_shape(si_type type, uint32_t rows, uint32_t columns) {
    return {"matrix", SI_WEIGHT_MATRIX, type, columns, rows, 1, nullptr};
}

inline std::vector<std::byte> interleaved_copy(const si_weight& shape, uint32_t strip_rows,
                                               const std::vector<std::byte>& rows) {
    std::vector<std::byte> strips(rows.size());
    const size_t strip_bytes = strip_rows * row_bytes(shape.type, shape.columns);
    for (size_t at = 0; at < rows.size(); at += strip_bytes) {
        interleave_strip(shape, strip_rows, &rows[at], &strips[at]);
    }
    return strips;
}

// The inputs of a matrix: 8-bit ones if it is quantised, and otherwise floats.
struct Inputs {
    const Kernels& kernels;
    si_value_kind kind;
    size_t stride;
    Buffer<> vectors, scratch;
    std::vector<const std::byte*> list;

    Inputs(const Kernels& set, const std::vector<float>& values, const si_weight& shape)
        : kernels(set),
          kind(is_quantised(shape.type) ? SI_VALUE_Q8 : SI_VALUE_F32),
          stride(kind == SI_VALUE_Q8 ? set.q8_bytes(shape.columns) : shape.columns * sizeof(float)),
          vectors(values.size() / shape.columns * stride),
          scratch(set.multiply_scratch_bytes(shape.columns)) {
        for (size_t i = 0; i < values.size() / shape.columns; ++i) {
            std::byte* vector = vectors.data() + i * stride;
            if (kind == SI_VALUE_Q8) {
                set.quantise(&values[i * shape.columns], 0, shape.columns, vector);
            } else {
                std::memcpy(vector, &values[i * shape.columns], stride);
            }
            list.push_back(vector);
        }
    }

    // `shape` is of one tile.
    void multiply(const si_weight& shape, const std::byte* weights, bool interleaved, size_t first,
                  uint32_t count, float* products) const {
        kernels.find_multiply(
            shape.type, kind)({shape.type, weights, row_bytes(shape.type, shape.columns),
                               shape.rows, shape.columns, &list[first], count, products, kTileRows,
                               scratch.data(), interleaved, kernels.uses_amx});
    }
};

inline std::vector<float> random_inputs(uint32_t count, uint32_t columns) {
    conformance::Random random("inputs");
    std::vector<float> values(size_t{count} * columns);
    conformance::fill_activations(random, values);
    return values;
}

}  // namespace sparkinfer::cpu
