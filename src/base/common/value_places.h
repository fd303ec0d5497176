// Where a plan's values lie in a backend's scratch memory. This is the one analysis of which values
// are live together; a backend only says how large each is.
#pragma once

#include <functional>
#include <vector>

#include "plan.h"

namespace sparkinfer {

struct ValuePlaces {
    std::vector<uint64_t> offsets;  // by value, each a multiple of 256
    uint64_t bytes = 0;
    // The bytes that are used of each piece. Piece i starts at the offset i * `largest_piece`.
    std::vector<uint64_t> pieces;
};

using ValueBytes = std::function<uint64_t(const si_value& value, uint64_t rows)>;

// Values of one shape share memory unless they are live together, and in a wide trunk so do values
// of different shapes. A value that no op writes takes none, unless it is exposed. A device
// that limits an allocation gives `largest_piece`, a multiple of 256, and no value lies in two
// pieces.
ValuePlaces place_values(const si_plan& plan, const ValueBytes& bytes_of,
                         uint64_t largest_piece = UINT64_MAX);

}  // namespace sparkinfer
