#include "models/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "formats/blocks.h"
#include "models/weight_recipe.h"
#include "platform/error.h"
#include "platform/parallel.h"

namespace sparkinfer {
namespace {

using Axis = ValueHeadOrder::Axis;

bool rows_are_copies(const si_weight& weight, const WeightRecipe& recipe) {
    return weight.type == recipe.stored_type && recipe.change == ValueChange::kNone &&
           recipe.order.axis != Axis::kColumns;
}

// Makes the rows of one weight, counted across its slabs.
class RowMaker {
public:
    RowMaker(const si_weight& weight, const WeightRecipe& recipe)
        : weight_(weight), recipe_(recipe) {}

    void make(uint64_t index, uint8_t* row) {
        const ValueHeadOrder& order = recipe_.order;
        const uint64_t place = index % weight_.rows;
        const uint64_t stored_bytes = row_bytes(recipe_.stored_type, weight_.columns);
        const uint8_t* stored =
            recipe_.slabs[index / weight_.rows] +
            (order.axis == Axis::kRows ? order.stored_index(place) : place) * stored_bytes;
        if (rows_are_copies(weight_, recipe_)) {
            std::memcpy(row, stored, stored_bytes);
            return;
        }
        values_.resize(weight_.columns);
        dequantise_row(recipe_.stored_type, stored, values_.data(), values_.size());
        if (order.axis == Axis::kColumns) {
            unordered_ = values_;
            for (uint64_t column = order.first; column < values_.size(); column += order.run) {
                std::copy_n(&unordered_[order.stored_index(column)], order.run, &values_[column]);
            }
        }
        if (recipe_.change == ValueChange::kAddOne) {
            for (float& value : values_) value += 1;
        } else if (recipe_.change == ValueChange::kNegatedExp) {
            for (float& value : values_) value = -std::exp(value);
        }
        quantise_row(weight_.type, values_.data(), row, values_.size());
    }

private:
    const si_weight& weight_;
    const WeightRecipe& recipe_;
    std::vector<float> values_, unordered_;
};

}  // namespace

WeightTable::WeightTable(std::shared_ptr<const void> files) : files_(std::move(files)) {}
WeightTable::WeightTable(WeightTable&&) noexcept = default;
WeightTable& WeightTable::operator=(WeightTable&&) noexcept = default;
WeightTable::~WeightTable() = default;

int32_t WeightTable::add(std::string name, si_weight entry, WeightRecipe recipe) {
    entry.name = names_.emplace_back(std::move(name)).c_str();
    entries_.push_back(entry);
    recipes_.push_back(std::move(recipe));
    return static_cast<int32_t>(entries_.size() - 1);
}

void WeightTable::add_note(int32_t index, std::string reason) {
    notes_.push_back({index, std::move(reason)});
}

bool WeightTable::is_mapped(int32_t index) const {
    const si_weight& weight = entries_[index];
    const WeightRecipe& recipe = recipes_[index];
    if (!recipe.computed.empty() || !rows_are_copies(weight, recipe) ||
        recipe.order.axis != Axis::kNone) {
        return false;
    }
    const auto first = reinterpret_cast<uintptr_t>(recipe.slabs[0]);
    const uint64_t slab_bytes = weight_bytes(weight) / weight.slabs;
    for (size_t slab = 1; slab < recipe.slabs.size(); ++slab) {
        if (reinterpret_cast<uintptr_t>(recipe.slabs[slab]) != first + slab * slab_bytes)
            return false;
    }
    return first % (weight.type == SI_TYPE_F32 ? 4 : 2) == 0;
}

WeightData WeightTable::load(int32_t index, uint32_t threads) const {
    const si_weight& weight = entries_[index];
    const WeightRecipe& recipe = recipes_[index];
    const uint64_t size = weight_bytes(weight);
    if (is_mapped(index)) return {{recipe.slabs[0], size}, nullptr};

    auto buffer = std::make_unique_for_overwrite<uint8_t[]>(size);
    uint8_t* bytes = buffer.get();
    WeightData data = {{bytes, size}, std::move(buffer)};
    if (!recipe.computed.empty()) {
        std::memcpy(bytes, recipe.computed.data(), size);
        return data;
    }
    constexpr uint64_t kValuesPerTask = 1 << 17;
    const uint64_t rows = uint64_t{weight.rows} * weight.slabs;
    const uint64_t task_rows = kValuesPerTask / weight.columns + 1;
    try {
        parallel_for(threads, (rows + task_rows - 1) / task_rows, [&](size_t task) {
            RowMaker maker(weight, recipe);
            for (uint64_t row = task * task_rows; row < std::min(rows, (task + 1) * task_rows);
                 ++row) {
                maker.make(row, bytes + row * (size / rows));
            }
        });
    } catch (const Error& error) {
        fail(error.status(), "tensor '", weight.name, "': ", error.what());
    }
    return data;
}

}  // namespace sparkinfer
