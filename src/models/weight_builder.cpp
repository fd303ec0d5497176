#include "models/weight_builder.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "formats/blocks.h"
#include "formats/diagnose.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

// In the container's own order.
std::string shape_text(const Shape& shape, Container container) {
    size_t rank = shape.size();
    while (rank > 1 && shape[rank - 1] == 1) --rank;
    std::string text;
    for (size_t i = 0; i < rank; ++i) {
        text += concat(i > 0 ? ", " : "", shape[container == Container::kGguf ? i : rank - 1 - i]);
    }
    return "[" + text + "]";
}

// Past the row, an extent of 1 changes nothing in memory.
Shape squeezed(Shape shape) {
    std::fill(std::remove(shape.begin() + 1, shape.end(), 1), shape.end(), 1);
    return shape;
}

uint32_t checked_extent(uint64_t extent, const std::string& name) {
    if (extent > INT32_MAX) {
        fail(SI_UNSUPPORTED, "tensor '", name, "' has a dimension of ", extent, ", above 2^31 - 1");
    }
    return static_cast<uint32_t>(extent);
}

WeightRecipe rows_from(const StoredTensor& tensor, MatrixShape whole, uint64_t first_row) {
    WeightRecipe recipe = {.stored_type = *tensor.type};
    const uint64_t bytes = row_bytes(recipe.stored_type, whole.columns);
    for (uint64_t slab = 0; slab < whole.slabs; ++slab) {
        recipe.slabs.push_back(tensor.data + (slab * whole.rows + first_row) * bytes);
    }
    return recipe;
}

struct TypeChoice {
    si_type type;
    std::string note = {};
};

TypeChoice choose_type(si_type stored, si_type wanted, uint64_t columns) {
    if (stored == wanted) return {stored};
    if (is_quantised(stored)) {
        return {stored, concat("it is already quantised, so it stays ", type_name(stored))};
    }
    if (columns % block_values(wanted) == 0) return {wanted};
    const std::string misfit = concat("its width of ", columns, " is not a multiple of ");
    if (columns % kSmallBlock == 0) {
        return {SI_TYPE_Q8_0, concat(misfit, block_values(wanted), ", so it takes Q8_0")};
    }
    return {stored, concat(misfit, kSmallBlock, ", so it stays ", type_name(stored))};
}

}  // namespace

WeightBuilder::WeightBuilder(const Checkpoint& checkpoint, std::optional<si_type> quantise,
                             WeightTable& table)
    : checkpoint_(checkpoint), quantise_(quantise), table_(table) {}

bool WeightBuilder::has(const std::string& name) const {
    return checkpoint_.tensors->contains(name);
}

uint64_t WeightBuilder::rows_of(const std::string& name) const {
    const auto found = checkpoint_.tensors->find(name);
    return found != checkpoint_.tensors->end() ? found->second.shape[1] : 0;
}

std::vector<std::string_view> WeightBuilder::unused() const {
    std::vector<std::string_view> names;
    for (const auto& [name, tensor] : *checkpoint_.tensors) {
        if (!used_.contains(&tensor)) names.emplace_back(name);
    }
    return names;
}

const StoredTensor& WeightBuilder::take(const std::string& name, const Shape& shape) {
    const auto found = checkpoint_.tensors->find(name);
    if (found == checkpoint_.tensors->end()) fail(SI_BAD_MODEL, "tensor '", name, "' is missing");
    const StoredTensor& tensor = found->second;
    const Container container = checkpoint_.settings.container();
    if (!tensor.type) {
        std::string supported;
        for (const TypeTraits& traits : kTypes) {
            if (container == Container::kGguf ? is_gguf_type(traits.type)
                                              : !has_blocks(traits.type)) {
                supported += concat(supported.empty() ? "" : ", ", traits.name);
            }
        }
        fail(SI_UNSUPPORTED, "tensor '", name, "' has the unsupported type ",
             quote_name(tensor.type_name), "; supported: ", supported);
    }
    if (squeezed(tensor.shape) != squeezed(shape)) {
        fail(SI_BAD_MODEL, "tensor '", name, "' has the shape ",
             shape_text(tensor.shape, container), ", but the model's settings call for ",
             shape_text(shape, container));
    }
    used_.insert(&tensor);
    return tensor;
}

int32_t WeightBuilder::add_matrix(std::string name, MatrixShape shape, WeightRecipe recipe,
                                  bool precise) {
    TypeChoice choice = {recipe.stored_type};
    if (precise) {
        if (!is_quantised(choice.type)) choice.type = SI_TYPE_F32;
    } else if (quantise_) {
        choice = choose_type(recipe.stored_type, *quantise_, shape.columns);
    }
    const si_weight entry = {nullptr,
                             SI_WEIGHT_MATRIX,
                             choice.type,
                             checked_extent(shape.columns, name),
                             checked_extent(shape.rows, name),
                             checked_extent(shape.slabs, name),
                             nullptr};
    const int32_t index = table_.add(std::move(name), entry, std::move(recipe));
    if (!choice.note.empty()) table_.add_note(index, std::move(choice.note));
    return index;
}

int32_t WeightBuilder::add_vector(std::string name, uint64_t count, WeightRecipe recipe) {
    const si_weight entry = {nullptr, SI_WEIGHT_VECTOR, SI_TYPE_F32, checked_extent(count, name), 1,
                             1,       nullptr};
    return table_.add(std::move(name), entry, std::move(recipe));
}

int32_t WeightBuilder::matrix(const std::string& name, MatrixShape shape,
                              const MatrixOptions& options) {
    WeightRecipe recipe =
        rows_from(take(name, {shape.columns, shape.rows, shape.slabs, 1}), shape, 0);
    recipe.order = options.order;
    return add_matrix(name, shape, std::move(recipe), options.precise);
}

int32_t WeightBuilder::matrix_slice(const std::string& name, MatrixShape whole, Slice rows) {
    const StoredTensor& tensor = take(name, {whole.columns, whole.rows, whole.slabs, 1});
    return add_matrix(concat(name, " (", rows.label, ")"), {whole.columns, rows.count, whole.slabs},
                      rows_from(tensor, whole, rows.first), false);
}

int32_t WeightBuilder::stacked_matrix(const std::string& before, const std::string& after,
                                      MatrixShape shape) {
    WeightRecipe recipe;
    for (uint64_t slab = 0; slab < shape.slabs; ++slab) {
        const std::string name = concat(before, slab, after);
        const StoredTensor& tensor = take(name, {shape.columns, shape.rows, 1, 1});
        if (slab > 0 && tensor.type != recipe.stored_type) {
            fail(SI_UNSUPPORTED, "tensor '", name, "' is ", tensor.type_name,
                 ", but the experts before it are ", type_name(recipe.stored_type));
        }
        recipe.stored_type = *tensor.type;
        recipe.slabs.push_back(tensor.data);
    }
    return add_matrix(concat(before, "*", after), shape, std::move(recipe), false);
}

int32_t WeightBuilder::vector(const std::string& name, const Shape& shape,
                              const VectorOptions& options) {
    const StoredTensor& tensor = take(name, shape);
    return add_vector(name, shape[0] * shape[1] * shape[2] * shape[3],
                      {*tensor.type, {tensor.data}, options.order, options.change});
}

int32_t WeightBuilder::vector_slice(const std::string& name, uint64_t whole, Slice values) {
    const std::vector<float> all = read_values(name, {whole, 1, 1, 1});
    const float* first = all.data() + values.first;
    return computed_vector(concat(name, " (", values.label, ")"), {first, first + values.count});
}

int32_t WeightBuilder::computed_vector(std::string name, std::vector<float> values) {
    const size_t count = values.size();
    return add_vector(std::move(name), count, {.computed = std::move(values)});
}

std::vector<float> WeightBuilder::read_values(const std::string& name, const Shape& shape) {
    const StoredTensor& tensor = take(name, shape);
    const uint64_t count = shape[0] * shape[1] * shape[2] * shape[3];
    std::vector<float> values(count);
    dequantise_row(*tensor.type, tensor.data, values.data(), count);
    return values;
}

bool WeightBuilder::are_equal(const std::string& first, const std::string& second,
                              MatrixShape shape) {
    const StoredTensor& a = take(first, {shape.columns, shape.rows, shape.slabs, 1});
    const StoredTensor& b = take(second, a.shape);
    return a.type == b.type &&
           std::memcmp(a.data, b.data,
                       row_bytes(*a.type, shape.columns) * shape.rows * shape.slabs) == 0;
}

}  // namespace sparkinfer
