// Enters a checkpoint's tensors in a weight table, each in the type that it is to be computed with.
// Names are whole, as the checkpoint spells them, and each call returns an index into the table.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "models/tensor_reader.h"
#include "models/weight_recipe.h"
#include "models/weights.h"

namespace sparkinfer {

struct MatrixOptions {
    // Small matrices whose rounding would flip a decision: F32 if they are stored as floats.
    bool precise = false;
    ValueHeadOrder order = {};
    // Read by an op that neither rotates its input nor applies factors, as the embedding is.
    bool direct = false;
};

// A part of each slab's rows, or of a vector's values.
struct Slice {
    uint64_t first, count;
    const char* label;
    uint64_t step = 1;
};

struct VectorOptions {
    ValueChange change = ValueChange::kNone;
    ValueHeadOrder order = {};
    float scale = 1;
};

class WeightBuilder {
public:
    WeightBuilder(const Checkpoint& checkpoint, std::optional<si_type> quantise,
                  WeightTable& table);

    [[nodiscard]] bool has(const std::string& name) const { return tensors_.has(name); }
    // 0 if there is no such matrix.
    [[nodiscard]] uint64_t rows_of(const std::string& name) const { return tensors_.rows_of(name); }
    // Whether it is stored in a rotated basis, so that its columns cannot be reordered.
    [[nodiscard]] bool is_stored_rotated(const std::string& name) const {
        return tensors_.is_stored_rotated(name);
    }
    // The tensors that no call has named.
    [[nodiscard]] std::vector<std::string_view> unused() const { return tensors_.unused(); }

    int32_t matrix(const std::string& name, MatrixShape shape, const MatrixOptions& options = {});
    int32_t matrix_slice(const std::string& name, MatrixShape whole, Slice rows);
    // As TensorReader::mxfp4_or_transposed finds it.
    int32_t mxfp4_or_transposed_slice(const std::string& name, MatrixShape whole, Slice rows);
    // Each slab is the tensor `before` + its number + `after`.
    int32_t stacked_matrix(const std::string& before, const std::string& after, MatrixShape shape);
    int32_t computed_matrix(std::string name, MatrixShape shape, std::vector<float> values);

    int32_t vector(const std::string& name, const Shape& shape, const VectorOptions& options = {});
    int32_t vector_slice(const std::string& name, const Shape& whole, Slice values);
    int32_t computed_vector(std::string name, std::vector<float> values);

    // These use tensors without entering them.
    void skip(const std::string& prefix) { tensors_.skip(prefix); }
    std::vector<float> read_values(const std::string& name, const Shape& shape);
    bool are_equal(const std::string& first, const std::string& second, MatrixShape shape);

private:
    std::vector<float> read_divisors(const std::string& name, const StoredMatrix& matrix);
    int32_t add_matrix(const std::string& name, MatrixShape shape, std::vector<StoredMatrix> slabs,
                       std::vector<float> divisors, const MatrixOptions& options = {});
    int32_t add_slice(const std::string& name, MatrixShape whole, std::vector<StoredMatrix> slabs,
                      Slice rows);
    int32_t add_vector(std::string name, uint64_t count, WeightRecipe recipe);

    TensorReader tensors_;
    std::optional<si_type> quantise_;
    WeightTable& table_;
    // Equal divisors are one weight, so that the matrices of one input share its rotation.
    std::map<std::vector<float>, int32_t> divisors_;
};

}  // namespace sparkinfer
