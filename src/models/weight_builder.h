// Finds a checkpoint's tensors, checks their shapes and types, and enters them in a weight table.
// Names are whole, as the checkpoint spells them, and each call returns an index into the table.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "models/checkpoint.h"
#include "models/weight_recipe.h"
#include "models/weights.h"

namespace sparkinfer {

struct MatrixShape {
    uint64_t columns, rows, slabs = 1;
};

struct MatrixOptions {
    // Small matrices whose rounding would flip a decision: F32 if they are stored as floats.
    bool precise = false;
    ValueHeadOrder order = {};
};

// A part of each slab's rows, or of a vector's values.
struct Slice {
    uint64_t first, count;
    const char* label;
};

struct VectorOptions {
    ValueChange change = ValueChange::kNone;
    ValueHeadOrder order = {};
};

class WeightBuilder {
public:
    WeightBuilder(const Checkpoint& checkpoint, std::optional<si_type> quantise,
                  WeightTable& table);

    [[nodiscard]] bool has(const std::string& name) const;
    // 0 if there is no such matrix.
    [[nodiscard]] uint64_t rows_of(const std::string& name) const;
    // The tensors that no call has named.
    [[nodiscard]] std::vector<std::string_view> unused() const;

    int32_t matrix(const std::string& name, MatrixShape shape, const MatrixOptions& options = {});
    int32_t matrix_slice(const std::string& name, MatrixShape whole, Slice rows);
    // Each slab is the tensor `before` + its number + `after`.
    int32_t stacked_matrix(const std::string& before, const std::string& after, MatrixShape shape);

    int32_t vector(const std::string& name, const Shape& shape, const VectorOptions& options = {});
    int32_t vector_slice(const std::string& name, uint64_t whole, Slice values);
    int32_t computed_vector(std::string name, std::vector<float> values);

    // These two use tensors without entering them.
    std::vector<float> read_values(const std::string& name, const Shape& shape);
    bool are_equal(const std::string& first, const std::string& second, MatrixShape shape);

private:
    const StoredTensor& take(const std::string& name, const Shape& shape);
    int32_t add_matrix(std::string name, MatrixShape shape, WeightRecipe recipe, bool precise);
    int32_t add_vector(std::string name, uint64_t count, WeightRecipe recipe);

    const Checkpoint& checkpoint_;
    std::optional<si_type> quantise_;
    WeightTable& table_;
    std::set<const StoredTensor*> used_;
};

}  // namespace sparkinfer
