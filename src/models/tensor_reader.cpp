#include "models/tensor_reader.h"

#include <algorithm>
#include <cmath>

#include "blocks/blocks.h"
#include "formats/diagnose.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr std::string_view kPacked = "_packed";
constexpr uint32_t kUsualTile = 128;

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

// STEM.weight and STEM both give STEM + ending.
std::string sibling(std::string_view name, std::string_view ending) {
    constexpr std::string_view kWeight = ".weight";
    if (name.ends_with(kWeight)) name.remove_suffix(kWeight.size());
    return concat(name, ending);
}

// Activations and the cache are rounded by rules of their own, which need no stored scale.
bool is_calibration(std::string_view name) {
    constexpr std::string_view kEndings[] = {".input_scale", ".activation_scale",
                                             ".input_global_scale", ".k_scale", ".v_scale"};
    return std::ranges::any_of(kEndings, [&](auto ending) { return name.ends_with(ending); });
}

}  // namespace

bool TensorReader::contains(const std::string& name) const {
    return checkpoint_.tensors->contains(name);
}

const StoredTensor* TensorReader::find_matrix(const std::string& name) const {
    const auto found = checkpoint_.tensors->find(contains(name) ? name : concat(name, kPacked));
    return found != checkpoint_.tensors->end() ? &found->second : nullptr;
}

bool TensorReader::has(const std::string& name) const {
    return find_matrix(name) != nullptr;
}

uint64_t TensorReader::rows_of(const std::string& name) const {
    const StoredTensor* tensor = find_matrix(name);
    return tensor != nullptr ? tensor->shape[1] : 0;
}

bool TensorReader::is_stored_rotated(const std::string& name) const {
    const StoredTensor* tensor = find_matrix(name);
    return tensor != nullptr && tensor->type && is_rotated(*tensor->type);
}

std::vector<std::string_view> TensorReader::unused() const {
    std::vector<std::string_view> names;
    for (const auto& [name, tensor] : *checkpoint_.tensors) {
        if (!used_.contains(&tensor) && !is_calibration(name)) names.emplace_back(name);
    }
    return names;
}

const StoredTensor& TensorReader::take(const std::string& name) {
    const auto found = checkpoint_.tensors->find(name);
    if (found == checkpoint_.tensors->end()) fail(SI_BAD_MODEL, "tensor '", name, "' is missing");
    used_.insert(&found->second);
    return found->second;
}

const StoredTensor& TensorReader::take_scales(const std::string& name, const std::string& matrix) {
    if (!contains(name)) {
        fail(SI_BAD_MODEL, "tensor '", name, "' is missing: '", matrix,
             "' needs it for its scales");
    }
    return take(name);
}

bool TensorReader::has_shape(const std::string& name, const Shape& shape) const {
    return squeezed(checkpoint_.tensors->at(name).shape) == squeezed(shape);
}

void TensorReader::require_shape(const std::string& name, const Shape& shape) const {
    if (has_shape(name, shape)) return;
    const Container container = checkpoint_.settings.container();
    fail(SI_BAD_MODEL, "tensor '", name, "' has the shape ",
         shape_text(checkpoint_.tensors->at(name).shape, container),
         ", but the model's settings call for ", shape_text(shape, container));
}

si_type TensorReader::computable_type(const std::string& name) const {
    const StoredTensor& tensor = checkpoint_.tensors->at(name);
    if (!tensor.type) {
        fail(SI_UNSUPPORTED, "tensor '", name, "' has the unsupported type ",
             quote_name(tensor.type_name), "; supported: ", checkpoint_.supported_types);
    }
    return *tensor.type;
}

std::vector<StoredMatrix> TensorReader::matrices(const std::string& name, MatrixShape shape) {
    const bool packed = !contains(name) && has(name);
    const std::string stored_name = packed ? concat(name, kPacked) : name;
    const StoredTensor& tensor = take(stored_name);
    const si_type type = computable_type(stored_name);
    const bool nibbles = tensor.packing == Packing::kE2m1Rows;
    uint32_t unit = tensor.packing == Packing::kE4m3Rows ? 1 : block_values(type);
    if (nibbles) unit = kNvfp4Group;
    require_shape(stored_name, {shape.columns / (nibbles ? 2 : 1), shape.rows, shape.slabs, 1});
    if (shape.columns % unit != 0) {
        fail(SI_BAD_MODEL, "tensor '", stored_name, "' has rows of ", shape.columns,
             " values, but ", type_name(type), " has blocks of ", unit);
    }

    const StoredMatrix whole = {type, tensor.packing, tensor.data, shape.columns};
    std::vector<StoredMatrix> slabs(shape.slabs, whole);
    for (uint64_t slab = 0; slab < shape.slabs; ++slab)
        slabs[slab].data = whole.place(slab * shape.rows);
    if (tensor.packing == Packing::kE4m3Rows) {
        add_tile_scales(name, shape, slabs);
    } else if (nibbles) {
        add_group_scales(name, shape, slabs);
        const std::string global = name + (packed ? "_global_scale" : "_scale_2");
        take_scales(global, stored_name);
        add_factors(global, packed, slabs);
    } else if (!is_rotated(type) && contains(sibling(name, ".scale"))) {
        add_factors(sibling(name, ".scale"), false, slabs);
    }
    return slabs;
}

FilePlace TensorReader::take_bytes(const std::string& name, const Shape& shape) {
    const StoredTensor& tensor = take(name);
    if (tensor.packing != Packing::kE2m1Rows) {
        fail(SI_BAD_MODEL, "tensor '", name, "' has the type ", quote_name(tensor.type_name),
             ", but MXFP4 is stored as U8");
    }
    require_shape(name, shape);
    return tensor.data;
}

std::vector<StoredMatrix> TensorReader::mxfp4_or_transposed(const std::string& name,
                                                            MatrixShape shape) {
    if (!contains(name + "_blocks")) {
        std::vector<StoredMatrix> slabs = matrices(name, {shape.rows, shape.columns, shape.slabs});
        for (StoredMatrix& slab : slabs) {
            if (has_blocks(slab.type)) {
                fail(SI_UNSUPPORTED, "tensor '", name, "' is ", type_name(slab.type),
                     ", but these experts must be floats or MXFP4");
            }
            slab.packing = Packing::kTransposed;
            slab.columns = shape.columns;
            slab.stored_rows = shape.rows;
        }
        return slabs;
    }
    if (shape.columns % kSmallBlock != 0) {
        fail(SI_BAD_MODEL, "tensor '", name, "' has rows of ", shape.columns,
             " values, but MXFP4 has blocks of ", kSmallBlock);
    }
    const uint64_t blocks = shape.columns / kSmallBlock;
    StoredMatrix slab = {
        SI_TYPE_MXFP4, Packing::kE2m1Rows,
        take_bytes(name + "_blocks", {kSmallBlock / 2, blocks, shape.rows, shape.slabs}),
        shape.columns};
    slab.group_scales = take_bytes(name + "_scales", {blocks, shape.rows, shape.slabs, 1});
    std::vector<StoredMatrix> slabs;
    while (slabs.size() < shape.slabs) {
        slabs.push_back(slab);
        slab.data = slab.place(shape.rows);
        slab.group_scales += shape.rows * blocks;
    }
    return slabs;
}

void TensorReader::skip(const std::string& prefix) {
    const TensorMap& tensors = *checkpoint_.tensors;
    for (auto each = tensors.lower_bound(prefix);
         each != tensors.end() && each->first.starts_with(prefix); ++each) {
        used_.insert(&each->second);
    }
}

void TensorReader::add_tile_scales(const std::string& name, MatrixShape shape,
                                   std::vector<StoredMatrix>& slabs) {
    // It multiplies too, despite its name.
    const std::string scales_name =
        name + (contains(name + "_scale_inv") ? "_scale_inv" : "_scale");
    const StoredTensor& tensor = take_scales(scales_name, name);
    if (!tensor.type || has_blocks(*tensor.type)) {
        fail(SI_UNSUPPORTED, "tensor '", scales_name, "' has the type ",
             quote_name(tensor.type_name), ", but FP8 scales must be F32, F16 or BF16");
    }
    constexpr Name kTile = {"", "quantization_config.weight_block_size"};
    const uint64_t tile_rows = checkpoint_.settings.layer_count(kTile, 0, kUsualTile);
    const uint64_t tile_columns = checkpoint_.settings.layer_count(kTile, 1, kUsualTile);
    const Shape by_tile = {(shape.columns - 1) / tile_columns + 1, (shape.rows - 1) / tile_rows + 1,
                           shape.slabs, 1};
    const Shape by_row = {1, shape.rows, shape.slabs, 1};
    TileScales scales = {*tensor.type, tensor.data, shape.rows, shape.columns};
    uint64_t per_slab = 1;
    if (has_shape(scales_name, by_tile)) {
        scales.tile_rows = tile_rows;
        scales.tile_columns = tile_columns;
        per_slab = by_tile[0] * by_tile[1];
    } else if (has_shape(scales_name, by_row) ||
               has_shape(scales_name, {shape.rows, shape.slabs, 1, 1})) {
        scales.tile_rows = 1;
        per_slab = shape.rows;
    } else if (!has_shape(scales_name, {shape.slabs, 1, 1, 1}) &&
               !has_shape(scales_name, {1, shape.slabs, 1, 1})) {
        const Container container = checkpoint_.settings.container();
        fail(SI_BAD_MODEL, "tensor '", scales_name, "' has the shape ",
             shape_text(tensor.shape, container), ", but must be ", shape_text(by_tile, container),
             " for blocks of ", tile_rows, " x ", tile_columns, ", ", shape_text(by_row, container),
             " for channels, or one scale for the matrix");
    }
    for (StoredMatrix& slab : slabs) {
        slab.scales = scales;
        scales.data += row_bytes(scales.type, per_slab);
    }
}

void TensorReader::add_group_scales(const std::string& name, MatrixShape shape,
                                    std::vector<StoredMatrix>& slabs) {
    const std::string scales_name = name + "_scale";
    const StoredTensor& tensor = take_scales(scales_name, name);
    if (tensor.packing != Packing::kE4m3Rows) {
        fail(SI_UNSUPPORTED, "tensor '", scales_name, "' has the type ",
             quote_name(tensor.type_name),
             ", but the scales of 4-bit weights must be NVFP4's F8_E4M3");
    }
    const uint64_t groups = shape.columns / kNvfp4Group;
    require_shape(scales_name, {groups, shape.rows, shape.slabs, 1});
    for (uint64_t slab = 0; slab < shape.slabs; ++slab) {
        slabs[slab].group_scales = tensor.data + slab * shape.rows * groups;
    }
}

void TensorReader::add_factors(const std::string& name, bool inverted,
                               std::vector<StoredMatrix>& slabs) {
    const bool shared = has_shape(name, {1, 1, 1, 1});
    const std::vector<float> stored = values(name, {shared ? 1 : slabs.size(), 1, 1, 1});
    for (size_t slab = 0; slab < slabs.size(); ++slab) {
        const float value = stored[shared ? 0 : slab];
        const float factor = inverted ? 1 / value : value;
        if (!std::isfinite(value) || !std::isfinite(factor)) {
            fail(SI_BAD_MODEL, "tensor '", name, "' holds ", value, ", which cannot be a scale");
        }
        slabs[slab].factor = factor;
    }
}

StoredMatrix TensorReader::vector(const std::string& name, const Shape& shape) {
    const StoredTensor& tensor = take(name);
    const si_type type = computable_type(name);
    const uint64_t count = shape[0] * shape[1] * shape[2] * shape[3];
    require_shape(name, shape);
    if (tensor.packing != Packing::kBlocks || is_rotated(type) || count % block_values(type) != 0) {
        fail(SI_UNSUPPORTED, "tensor '", name, "' is a vector of ", count,
             " values, which cannot have the type ", quote_name(tensor.type_name));
    }
    return {type, tensor.packing, tensor.data, count};
}

std::vector<float> TensorReader::values(const std::string& name, const Shape& shape) {
    const StoredMatrix stored = vector(name, shape);
    std::vector<float> result(stored.columns);
    RowReader().read_floats(stored, 0, result.data());
    return result;
}

std::vector<float> TensorReader::divisors(const std::string& matrix, uint64_t columns) {
    const std::string name = sibling(matrix, ".awq_scale.weight");
    if (!contains(name)) return {};
    std::vector<float> result = values(name, {columns, 1, 1, 1});
    for (const float value : result) {
        if (!std::isnormal(value))
            fail(SI_BAD_MODEL, "tensor '", name, "' holds ", value, ", which cannot be a scale");
    }
    return result;
}

}  // namespace sparkinfer
