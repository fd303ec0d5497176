// Finds a checkpoint's tensors and those that go with them, and checks their shapes and types.
// Names are whole, as the checkpoint spells them.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "formats/stored_matrix.h"
#include "models/checkpoint.h"

namespace sparkinfer {

struct MatrixShape {
    uint64_t columns, rows, slabs = 1;
};

class TensorReader {
public:
    explicit TensorReader(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

    [[nodiscard]] bool has(const std::string& name) const;
    // 0 and false if there is no such matrix.
    [[nodiscard]] uint64_t rows_of(const std::string& name) const;
    [[nodiscard]] bool is_stored_rotated(const std::string& name) const;
    // The tensors that no call has named, but for the scales of activations and caches.
    [[nodiscard]] std::vector<std::string_view> unused() const;

    // One for each slab, in whichever layout the tensor's type and its siblings' names show.
    std::vector<StoredMatrix> matrices(const std::string& name, MatrixShape shape);
    // The same for gpt-oss's experts in a folder: MXFP4 in NAME_blocks and NAME_scales, or else
    // transposed floats.
    std::vector<StoredMatrix> mxfp4_or_transposed(const std::string& name, MatrixShape shape);
    // Counts the tensors whose names start so as used.
    void skip(const std::string& prefix);
    // As a single row.
    StoredMatrix vector(const std::string& name, const Shape& shape);
    std::vector<float> values(const std::string& name, const Shape& shape);
    // What the input of a rotated matrix is divided by; empty if nothing.
    std::vector<float> divisors(const std::string& matrix, uint64_t columns);

private:
    // The tensor of a matrix's values, or null.
    [[nodiscard]] const StoredTensor* find_matrix(const std::string& name) const;
    [[nodiscard]] bool contains(const std::string& name) const;
    const StoredTensor& take(const std::string& name);
    const StoredTensor& take_scales(const std::string& name, const std::string& matrix);
    [[nodiscard]] bool has_shape(const std::string& name, const Shape& shape) const;
    void require_shape(const std::string& name, const Shape& shape) const;
    [[nodiscard]] si_type computable_type(const std::string& name) const;

    FilePlace take_bytes(const std::string& name, const Shape& shape);
    void add_tile_scales(const std::string& name, MatrixShape shape,
                         std::vector<StoredMatrix>& slabs);
    void add_group_scales(const std::string& name, MatrixShape shape,
                          std::vector<StoredMatrix>& slabs);
    void add_factors(const std::string& name, bool inverted, std::vector<StoredMatrix>& slabs);

    const Checkpoint& checkpoint_;
    std::set<const StoredTensor*> used_;
};

}  // namespace sparkinfer
