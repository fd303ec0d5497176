// How a weight is made from what a file stores.
#pragma once

#include <cstdint>
#include <vector>

#include "formats/stored_matrix.h"

namespace sparkinfer {

// Hugging Face keeps the value heads of one key head together; plans deal them out in turn. The
// heads are runs of `run` rows or columns, from `first` to the end.
//
// With `repeats_keys` the value heads stay in place instead, and the query and key heads before
// them are each repeated until every value head has its own.
struct ValueHeadOrder {
    enum class Axis : uint8_t { kNone, kRows, kColumns };

    Axis axis = Axis::kNone;
    uint64_t first = 0, run = 0;
    uint32_t key_heads = 0, value_heads = 0;
    bool repeats_keys = false;

    // How many more rows or columns the weight has than its tensor.
    [[nodiscard]] uint64_t added(Axis along) const {
        return along == axis && repeats_keys ? first * (value_heads / key_heads - 1) : 0;
    }

    [[nodiscard]] uint64_t stored_index(uint64_t index) const {
        if (repeats_keys) {
            if (index >= first + added(axis)) return index - added(axis);
            return index / run / (value_heads / key_heads) * run + index % run;
        }
        if (index < first) return index;
        const uint64_t head = (index - first) / run;
        const uint64_t stored_head =
            head % key_heads * (value_heads / key_heads) + head / key_heads;
        return first + stored_head * run + (index - first) % run;
    }
};

enum class ValueChange : uint8_t { kNone, kAddOne, kNegatedExp };

struct WeightRecipe {
    std::vector<StoredMatrix> slabs = {};  // of one type
    ValueHeadOrder order = {};
    ValueChange change = ValueChange::kNone;
    float scale = 1;                   // multiplies the values after that change
    std::vector<float> computed = {};  // instead of all the above
    std::vector<float> factors = {};   // of the slabs, if the weight keeps them apart
};

}  // namespace sparkinfer
