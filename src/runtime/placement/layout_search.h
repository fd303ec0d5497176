// Finds the fastest layout that fits.
#pragma once

#include <optional>

#include "runtime/placement/arrangement.h"

namespace sparkinfer {

// What a layout needs of one memory and cannot have.
struct Shortage {
    uint64_t needed, available;
    std::optional<size_t> device;  // or else the host
    bool is_budget;
};

struct Found {
    Arrangement arrangement;  // with a shortage, the one that came nearest
    std::optional<Shortage> shortage;
};

// In order: everything on the devices, with ever narrower passes; routed experts and then dense
// feed-forward parts on the CPU; whole layers there.
// Each planned chat gets `tokens`. The context is then the longest, up to `most_tokens`, that one
// chat alone could grow to.
Found find_layout(const Arranger& arranger, const Settings& settings, uint32_t tokens,
                  uint32_t most_tokens = 0);

// The longest context below `tokens` that has a layout, or 0.
uint32_t longest_context(const Arranger& arranger, const Settings& settings, uint32_t tokens);

}  // namespace sparkinfer
