// A sequence's state on the host, as a chat file stores it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/checkpoints.h"

namespace sparkinfer {

struct WarmState {
    std::vector<int32_t> tokens;
    std::vector<std::byte> image;  // the whole state after those tokens: see exec/state_image.h
    std::vector<StateCheckpoint> checkpoints;  // the vital ones at most
};

}  // namespace sparkinfer
