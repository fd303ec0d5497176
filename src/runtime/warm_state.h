// A sequence's state on the host: what a fork copies and a chat file stores.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backend.h"
#include "runtime/checkpoints.h"

namespace sparkinfer {

constexpr uint32_t kWholeState = SI_STATE_RECURRENT | SI_STATE_CACHE;

struct WarmState {
    std::vector<int32_t> tokens;
    std::vector<std::byte> exported;  // the backend's kWholeState at that many tokens
    std::vector<StateCheckpoint> checkpoints;
};

enum class WhichCheckpoints : uint8_t { kAll, kVital };

}  // namespace sparkinfer
