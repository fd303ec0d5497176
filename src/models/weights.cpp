#include "models/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "blocks/blocks.h"
#include "models/weight_recipe.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

using Axis = ValueHeadOrder::Axis;

bool keeps_blocks(const si_weight& weight, const WeightRecipe& recipe) {
    const StoredMatrix& first = recipe.slabs[0];
    return weight.type == first.type && recipe.change == ValueChange::kNone && recipe.scale == 1 &&
           (!first.factor || !recipe.factors.empty());
}

// Makes the rows of one weight, counted across its slabs.
class RowMaker {
public:
    RowMaker(const si_weight& weight, const WeightRecipe& recipe)
        : weight_(weight), recipe_(recipe) {}

    void make(uint64_t index, uint8_t* row) {
        const StoredMatrix& slab = recipe_.slabs[index / weight_.rows];
        uint64_t place = index % weight_.rows;
        if (recipe_.order.axis == Axis::kRows) place = recipe_.order.stored_index(place);
        if (keeps_blocks(weight_, recipe_)) {
            reader_.read_blocks(slab, place, row);
            order_columns(weight_.type, row);
            return;
        }
        values_.resize(weight_.columns);
        reader_.read_floats(slab, place, values_.data());
        order_columns(SI_TYPE_F32, reinterpret_cast<uint8_t*>(values_.data()));
        if (recipe_.change == ValueChange::kAddOne) {
            for (float& value : values_) value += 1;
        } else if (recipe_.change == ValueChange::kNegatedExp) {
            for (float& value : values_) value = -std::exp(value);
        }
        if (recipe_.scale != 1) {
            for (float& value : values_) value *= recipe_.scale;
        }
        quantise_row(weight_.type, values_.data(), row, values_.size());
    }

private:
    // A run is whole blocks of `type`.
    void order_columns(si_type type, uint8_t* row) {
        const ValueHeadOrder& order = recipe_.order;
        if (order.axis != Axis::kColumns) return;
        unordered_.assign(row, row + row_bytes(type, recipe_.slabs[0].columns));
        for (uint64_t column = 0; column < weight_.columns; column += order.run) {
            std::copy_n(&unordered_[row_bytes(type, order.stored_index(column))],
                        row_bytes(type, order.run), row + row_bytes(type, column));
        }
    }

    const si_weight& weight_;
    const WeightRecipe& recipe_;
    RowReader reader_;
    std::vector<float> values_;
    std::vector<uint8_t> unordered_;
};

}  // namespace

WeightTable::WeightTable(ModelFiles files) : files_(std::move(files)) {}
WeightTable::WeightTable(WeightTable&&) noexcept = default;
WeightTable& WeightTable::operator=(WeightTable&&) noexcept = default;
WeightTable::~WeightTable() = default;

int32_t WeightTable::add(std::string name, si_weight entry, WeightRecipe recipe) {
    entry.name = names_.emplace_back(std::move(name)).c_str();
    const std::vector<float>& factors = recipes_.emplace_back(std::move(recipe)).factors;
    entry.factors = factors.empty() ? nullptr : factors.data();
    entries_.push_back(entry);
    return static_cast<int32_t>(entries_.size() - 1);
}

int32_t WeightTable::add_first_rows(const WeightTable& other, int32_t index, uint32_t most_rows) {
    si_weight entry = other[index];
    entry.rows = std::min(entry.rows, most_rows);
    return add(entry.name, entry, other.recipes_[index]);
}

void WeightTable::add_note(int32_t index, std::string reason) {
    notes_.push_back({index, std::move(reason)});
}

bool WeightTable::is_converted(int32_t index) const {
    const WeightRecipe& recipe = recipes_[index];
    return !recipe.computed.empty() || !keeps_blocks(entries_[index], recipe) ||
           recipe.order.axis != Axis::kNone ||
           std::ranges::any_of(recipe.slabs, [](const StoredMatrix& slab) {
               return slab.packing != Packing::kBlocks || slab.row_step != 1;
           });
}

std::optional<FilePlace> WeightTable::stored_whole(int32_t index) const {
    if (is_converted(index)) return {};
    const si_weight& weight = entries_[index];
    const std::vector<StoredMatrix>& slabs = recipes_[index].slabs;
    const FilePlace first = slabs[0].place(0);
    const uint64_t slab_bytes = weight_bytes(weight) / weight.slabs;
    for (size_t slab = 1; slab < slabs.size(); ++slab) {
        if (slabs[slab].place(0) != first + slab * slab_bytes) return {};
    }
    if (first.offset % (weight.type == SI_TYPE_F32 ? 4 : 2) != 0) return {};
    return first;
}

void WeightTable::read_rows(int32_t index, uint64_t begin, uint64_t end, uint8_t* rows) const {
    const si_weight& weight = entries_[index];
    const WeightRecipe& recipe = recipes_[index];
    const uint64_t stride = row_bytes(weight.type, weight.columns);
    if (!recipe.computed.empty()) {
        std::memcpy(rows, &recipe.computed[begin * weight.columns], (end - begin) * stride);
    } else if (!is_converted(index)) {
        for (uint64_t row = begin, count = 0; row < end; row += count) {
            count = std::min(end - row, weight.rows - row % weight.rows);
            const FilePlace place = recipe.slabs[row / weight.rows].place(row % weight.rows);
            place.read({rows + (row - begin) * stride, count * stride});
        }
    } else {
        RowMaker maker(weight, recipe);
        try {
            for (uint64_t row = begin; row < end; ++row)
                maker.make(row, rows + (row - begin) * stride);
        } catch (const Error& error) {
            fail(error.status(), "tensor '", weight.name, "': ", error.what());
        }
    }
}

std::vector<uint8_t> WeightTable::read(int32_t index) const {
    const si_weight& weight = entries_[index];
    std::vector<uint8_t> bytes(weight_bytes(weight));
    read_rows(index, 0, uint64_t{weight.rows} * weight.slabs, bytes.data());
    return bytes;
}

}  // namespace sparkinfer
