#include "models/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "blocks/blocks.h"
#include "models/weight_recipe.h"
#include "platform/error.h"
#include "platform/pages.h"
#include "platform/parallel.h"

namespace sparkinfer {
namespace {

using Axis = ValueHeadOrder::Axis;

constexpr uint64_t kLargeBytes = 1 << 20;  // the heap would keep such a buffer once it is freed
constexpr uint64_t kValuesPerTask = 1 << 17;
constexpr uint64_t kTasksPerThread = 8;  // between two releases of the file's pages

bool keeps_blocks(const si_weight& weight, const WeightRecipe& recipe) {
    const StoredMatrix& first = recipe.slabs[0];
    return weight.type == first.type && recipe.change == ValueChange::kNone &&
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
            slab.read_blocks(place, row);
            order_columns(weight_.type, row);
            return;
        }
        values_.resize(weight_.columns);
        slab.read_floats(place, values_.data());
        order_columns(SI_TYPE_F32, reinterpret_cast<uint8_t*>(values_.data()));
        if (recipe_.change == ValueChange::kAddOne) {
            for (float& value : values_) value += 1;
        } else if (recipe_.change == ValueChange::kNegatedExp) {
            for (float& value : values_) value = -std::exp(value);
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
    std::vector<float> values_;
    std::vector<uint8_t> unordered_;
};

void make_rows(const si_weight& weight, const WeightRecipe& recipe, uint64_t begin, uint64_t end,
               uint8_t* bytes, uint32_t threads) {
    const uint64_t task_rows = kValuesPerTask / weight.columns + 1;
    const uint64_t stride = row_bytes(weight.type, weight.columns);
    try {
        parallel_for(threads, (end - begin + task_rows - 1) / task_rows, [&](size_t task) {
            RowMaker maker(weight, recipe);
            const uint64_t first = begin + task * task_rows;
            for (uint64_t row = first; row < std::min(end, first + task_rows); ++row) {
                maker.make(row, bytes + row * stride);
            }
        });
    } catch (const Error& error) {
        fail(error.status(), "tensor '", weight.name, "': ", error.what());
    }
}

}  // namespace

WeightTable::WeightTable(std::shared_ptr<const void> files) : files_(std::move(files)) {}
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

bool WeightTable::is_mapped(int32_t index) const {
    const si_weight& weight = entries_[index];
    const WeightRecipe& recipe = recipes_[index];
    if (!recipe.computed.empty() || !keeps_blocks(weight, recipe) ||
        recipe.order.axis != Axis::kNone) {
        return false;
    }
    const auto start = [](const StoredMatrix& slab) {
        return reinterpret_cast<uintptr_t>(slab.address(0));
    };
    const uintptr_t first = start(recipe.slabs[0]);
    const uint64_t slab_bytes = weight_bytes(weight) / weight.slabs;
    for (size_t index_of_slab = 0; const StoredMatrix& slab : recipe.slabs) {
        if (slab.packing != Packing::kBlocks || start(slab) != first + index_of_slab++ * slab_bytes)
            return false;
    }
    return first % (weight.type == SI_TYPE_F32 ? 4 : 2) == 0;
}

WeightData WeightTable::load(int32_t index, uint32_t threads, const ReleasePages& release) const {
    const si_weight& weight = entries_[index];
    const WeightRecipe& recipe = recipes_[index];
    const uint64_t size = weight_bytes(weight);
    if (is_mapped(index)) return {{recipe.slabs[0].address(0), size}, nullptr};

    std::shared_ptr<std::byte[]> buffer = size < kLargeBytes
                                              ? std::make_unique_for_overwrite<std::byte[]>(size)
                                              : reserve_huge_pages(size);
    auto* bytes = reinterpret_cast<uint8_t*>(buffer.get());
    WeightData data = {{bytes, size}, std::move(buffer)};
    if (!recipe.computed.empty()) {
        std::memcpy(bytes, recipe.computed.data(), size);
        return data;
    }
    const uint64_t rows = uint64_t{weight.rows} * weight.slabs;
    const uint64_t round_rows = threads * kTasksPerThread * kValuesPerTask / weight.columns + 1;
    for (uint64_t begin = 0; begin < rows; begin += round_rows) {
        const uint64_t end = std::min(rows, begin + round_rows);
        make_rows(weight, recipe, begin, end, bytes, threads);
        if (release == nullptr) continue;
        for (uint64_t slab = begin / weight.rows; slab * weight.rows < end; ++slab) {
            const StoredMatrix& stored = recipe.slabs[slab];
            release(
                {stored.address(0), stored.address(weight.rows - recipe.order.added(Axis::kRows))});
        }
    }
    return data;
}

}  // namespace sparkinfer
