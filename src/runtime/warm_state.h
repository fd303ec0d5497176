// A sequence's state on the host: what a fork copies and a chat file stores.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "device.h"
#include "runtime/checkpoints.h"

namespace sparkinfer {

constexpr uint32_t kWholeState = SI_STATE_RECURRENT | SI_STATE_CACHE;

// A companion drafter's, which holds `length` of the target's positions from `origin` on.
struct DrafterState {
    uint32_t origin = 0, length = 0;
    std::vector<std::byte> exported;
    std::vector<StateCheckpoint> checkpoints;
};

struct WarmState {
    std::vector<int32_t> tokens;
    std::vector<std::byte> exported;  // the backend's kWholeState at that many tokens
    std::vector<StateCheckpoint> checkpoints;
    std::optional<DrafterState> drafter = {};
};

// A fork takes all, and the drafter's state with them.
enum class WhichCheckpoints : uint8_t { kAll, kVital };

}  // namespace sparkinfer
