#include "models/weight_builder.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "blocks/blocks.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

using Axis = ValueHeadOrder::Axis;

uint32_t checked_extent(uint64_t extent, const std::string& name) {
    if (extent > INT32_MAX) {
        fail(SI_UNSUPPORTED, "tensor '", name, "' has a dimension of ", extent, ", above 2^31 - 1");
    }
    return static_cast<uint32_t>(extent);
}

si_weight matrix_entry(const std::string& name, MatrixShape shape, si_type type) {
    return {nullptr,
            SI_WEIGHT_MATRIX,
            type,
            checked_extent(shape.columns, name),
            checked_extent(shape.rows, name),
            checked_extent(shape.slabs, name),
            nullptr};
}

struct TypeChoice {
    si_type type;
    std::string note = {};
};

// Why a matrix cannot stay in the blocks of its stored type, or nothing if it can.
std::string misfit_of(const std::vector<StoredMatrix>& slabs, const MatrixOptions& options) {
    const StoredMatrix& first = slabs.front();
    const uint32_t block = block_values(first.type);
    if (first.columns % block != 0) {
        return concat("its width of ", first.columns, " is not a multiple of ", block);
    }
    if (!std::ranges::all_of(slabs, &StoredMatrix::fits_blocks)) {
        return concat("its scales change inside blocks of ", block);
    }
    if (options.order.axis == Axis::kColumns && options.order.run % block != 0) {
        return concat("its heads of ", options.order.run, " change places inside blocks of ",
                      block);
    }
    if (first.factor && first.type != SI_TYPE_NVFP4) return "it has a separate scale";
    if (options.direct && (is_rotated(first.type) || first.factor)) {
        return "it is read without a product";
    }
    return {};
}

TypeChoice choose_for_floats(si_type stored, si_type wanted, uint64_t columns, bool direct) {
    const bool unrotated = direct && is_rotated(wanted);
    if (columns % block_values(wanted) == 0 && !unrotated) return {wanted};
    const std::string misfit = concat("its width of ", columns, " is not a multiple of ");
    if (columns % kSmallBlock != 0) {
        return {stored, concat(misfit, kSmallBlock, ", so it stays ", type_name(stored))};
    }
    if (unrotated) return {SI_TYPE_Q8_0, "it cannot be rotated, so it takes Q8_0"};
    return {SI_TYPE_Q8_0, concat(misfit, block_values(wanted), ", so it takes Q8_0")};
}

TypeChoice choose_type(const std::string& name, const std::vector<StoredMatrix>& slabs,
                       const MatrixOptions& options, std::optional<si_type> wanted) {
    const si_type stored = slabs.front().type;
    if (options.precise && !is_quantised(stored)) return {SI_TYPE_F32};
    if (const std::string misfit = misfit_of(slabs, options); !misfit.empty()) {
        if (is_rotated(stored)) {
            fail(SI_UNSUPPORTED, "tensor '", name, "' cannot be ", type_name(stored), ": ", misfit);
        }
        return {SI_TYPE_F32, concat(misfit, ", so its ", type_name(stored), " is widened to F32")};
    }
    if (!wanted || stored == wanted || options.precise) return {stored};
    if (has_blocks(stored)) {
        return {stored, concat("it is already quantised, so it stays ", type_name(stored))};
    }
    return choose_for_floats(stored, *wanted, slabs.front().columns, options.direct);
}

}  // namespace

WeightBuilder::WeightBuilder(const Checkpoint& checkpoint, std::optional<si_type> quantise,
                             WeightTable& table)
    : tensors_(checkpoint), quantise_(quantise), table_(table) {}

std::vector<float> WeightBuilder::read_divisors(const std::string& name,
                                                const StoredMatrix& matrix) {
    return is_rotated(matrix.type) ? tensors_.divisors(name, matrix.columns) : std::vector<float>();
}

int32_t WeightBuilder::add_matrix(const std::string& name, MatrixShape shape,
                                  std::vector<StoredMatrix> slabs, std::vector<float> divisors,
                                  const MatrixOptions& options) {
    TypeChoice choice = choose_type(name, slabs, options, quantise_);
    WeightRecipe recipe = {std::move(slabs), options.order};
    if (choice.type == SI_TYPE_NVFP4 && recipe.slabs.front().factor) {
        for (const StoredMatrix& slab : recipe.slabs)
            recipe.factors.push_back(slab.factor.value_or(1));
    }
    shape.rows += options.order.added(Axis::kRows);
    const int32_t index =
        table_.add(name, matrix_entry(name, shape, choice.type), std::move(recipe));
    if (!choice.note.empty()) table_.add_note(index, std::move(choice.note));
    if (!divisors.empty()) {
        const auto [known, is_new] = divisors_.try_emplace(std::move(divisors));
        if (is_new) known->second = computed_vector(name + " (AWQ scales)", known->first);
        table_.set_divisors(index, known->second);
    }
    return index;
}

int32_t WeightBuilder::add_vector(std::string name, uint64_t count, WeightRecipe recipe) {
    const si_weight entry = {nullptr, SI_WEIGHT_VECTOR, SI_TYPE_F32, checked_extent(count, name), 1,
                             1,       nullptr};
    return table_.add(std::move(name), entry, std::move(recipe));
}

int32_t WeightBuilder::matrix(const std::string& name, MatrixShape shape,
                              const MatrixOptions& options) {
    std::vector<StoredMatrix> slabs = tensors_.matrices(name, shape);
    std::vector<float> divisors = read_divisors(name, slabs.front());
    return add_matrix(name, shape, std::move(slabs), std::move(divisors), options);
}

int32_t WeightBuilder::matrix_slice(const std::string& name, MatrixShape whole, Slice rows) {
    return add_slice(name, whole, tensors_.matrices(name, whole), rows);
}

int32_t WeightBuilder::mxfp4_or_transposed_slice(const std::string& name, MatrixShape whole,
                                                 Slice rows) {
    return add_slice(name, whole, tensors_.mxfp4_or_transposed(name, whole), rows);
}

int32_t WeightBuilder::add_slice(const std::string& name, MatrixShape whole,
                                 std::vector<StoredMatrix> slabs, Slice rows) {
    for (StoredMatrix& slab : slabs) {
        slab.first_row = rows.first;
        slab.row_step = rows.step;
    }
    std::vector<float> divisors = read_divisors(name, slabs.front());
    return add_matrix(concat(name, " (", rows.label, ")"), {whole.columns, rows.count, whole.slabs},
                      std::move(slabs), std::move(divisors));
}

int32_t WeightBuilder::stacked_matrix(const std::string& before, const std::string& after,
                                      MatrixShape shape) {
    std::vector<StoredMatrix> slabs;
    std::vector<float> divisors;
    for (uint64_t index = 0; index < shape.slabs; ++index) {
        const std::string name = concat(before, index, after);
        const StoredMatrix slab = tensors_.matrices(name, {shape.columns, shape.rows}).front();
        if (index == 0) {
            divisors = read_divisors(name, slab);
        } else if (slab.type != slabs.front().type) {
            fail(SI_UNSUPPORTED, "tensor '", name, "' is ", type_name(slab.type),
                 ", but the experts before it are ", type_name(slabs.front().type));
        } else if (read_divisors(name, slab) != divisors) {
            fail(SI_UNSUPPORTED, "tensor '", name,
                 "' has other AWQ scales than the experts before it");
        }
        slabs.push_back(slab);
    }
    return add_matrix(concat(before, "*", after), shape, std::move(slabs), std::move(divisors));
}

int32_t WeightBuilder::computed_matrix(std::string name, MatrixShape shape,
                                       std::vector<float> values) {
    const si_weight entry = matrix_entry(name, shape, SI_TYPE_F32);
    return table_.add(std::move(name), entry, {.computed = std::move(values)});
}

int32_t WeightBuilder::vector(const std::string& name, const Shape& shape,
                              const VectorOptions& options) {
    const StoredMatrix stored = tensors_.vector(name, shape);
    return add_vector(name, stored.columns + options.order.added(Axis::kColumns),
                      {{stored}, options.order, options.change, options.scale});
}

int32_t WeightBuilder::vector_slice(const std::string& name, const Shape& whole, Slice values) {
    const std::vector<float> all = read_values(name, whole);
    std::vector<float> own(values.count);
    for (size_t i = 0; i < own.size(); ++i) own[i] = all[values.first + i * values.step];
    return computed_vector(concat(name, " (", values.label, ")"), std::move(own));
}

int32_t WeightBuilder::computed_vector(std::string name, std::vector<float> values) {
    const size_t count = values.size();
    return add_vector(std::move(name), count, {.computed = std::move(values)});
}

std::vector<float> WeightBuilder::read_values(const std::string& name, const Shape& shape) {
    return tensors_.values(name, shape);
}

bool WeightBuilder::are_equal(const std::string& first, const std::string& second,
                              MatrixShape shape) {
    const StoredMatrix a = tensors_.matrices(first, shape).front();
    const StoredMatrix b = tensors_.matrices(second, shape).front();
    if (a.type != b.type || a.packing != Packing::kBlocks || b.packing != Packing::kBlocks ||
        a.factor != b.factor) {
        return false;
    }
    constexpr uint64_t kStep = 1 << 16;
    FileWindow left(kStep), right(kStep);
    const uint64_t size = row_bytes(a.type, shape.columns) * shape.rows * shape.slabs;
    for (uint64_t at = 0; at < size; at += kStep) {
        const uint64_t count = std::min(kStep, size - at);
        if (std::memcmp(left.at(a.data + at, count), right.at(b.data + at, count), count) != 0)
            return false;
    }
    return true;
}

}  // namespace sparkinfer
