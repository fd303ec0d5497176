// The piece of one of the model's weights that a part holds.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan.h"

namespace sparkinfer::split {

enum class Axis : uint8_t { kWhole, kSlabs, kRows, kColumns };

struct Run {
    uint32_t first, count;  // whole blocks, if they are columns
};

struct Share {
    uint32_t source;  // its index in the model
    si_weight whole;
    Axis axis = Axis::kWhole;
    std::vector<Run> runs = {};  // set end to end
};

// Without factors, if it cuts slabs.
si_weight shape_of(const Share& share);

bool is_one_piece(const Share& share);

// Points into `whole` if the share is in one piece there, and otherwise fills `copy`.
const uint8_t* bytes_of(const Share& share, const uint8_t* whole, std::vector<uint8_t>& copy);

}  // namespace sparkinfer::split
