// Where a plan's values lie in scratch.
#pragma once

#include <vector>

#include "gpu/layout.h"

namespace sparkinfer::gpu {

constexpr uint64_t kAlignment = 256;

struct ValuePlaces {
    std::vector<uint64_t> offsets;
    uint64_t bytes = 0;
};

// In a wide trunk, values of any shape share memory unless they are live together.
ValuePlaces place_values(const si_plan& plan);

}  // namespace sparkinfer::gpu
