// How a weight is made from what a file stores.
#pragma once

#include <cstdint>
#include <vector>

#include "plan.h"

namespace sparkinfer {

// Hugging Face keeps the value heads of one key head together; plans deal them out in turn. The
// heads are runs of `run` rows or columns, from `first` to the end.
struct ValueHeadOrder {
    enum class Axis : uint8_t { kNone, kRows, kColumns };

    Axis axis = Axis::kNone;
    uint64_t first = 0, run = 0;
    uint32_t key_heads = 0, value_heads = 0;

    [[nodiscard]] uint64_t stored_index(uint64_t index) const {
        if (index < first) return index;
        const uint64_t head = (index - first) / run;
        const uint64_t stored_head =
            head % key_heads * (value_heads / key_heads) + head / key_heads;
        return first + stored_head * run + (index - first) % run;
    }
};

enum class ValueChange : uint8_t { kNone, kAddOne, kNegatedExp };

struct WeightRecipe {
    si_type stored_type = SI_TYPE_F32;
    std::vector<const uint8_t*> slabs = {};  // the first row of each
    ValueHeadOrder order = {};
    ValueChange change = ValueChange::kNone;
    std::vector<float> computed = {};  // instead of all the above
};

}  // namespace sparkinfer
