// A tensor as a file stores it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "plan.h"

namespace sparkinfer {

// Extents, fastest first. Those past the rank are 1.
using Shape = std::array<uint64_t, 4>;

struct StoredTensor {
    // Empty for a type that the library cannot compute with: an error only if the tensor is used.
    std::optional<si_type> type;
    std::string type_name;
    Shape shape = {1, 1, 1, 1};
    const uint8_t* data = nullptr;  // inside a mapping, at any address
};

using TensorMap = std::map<std::string, StoredTensor, std::less<>>;

}  // namespace sparkinfer
