// Sends weights to the device and repacks them there.
#pragma once

#include <optional>

#include "gpu/operands.h"
#include "platform/thread_pool.h"

namespace sparkinfer::gpu {

// Two pinned buffers take turns, so that reading the file overlaps the copy to the device.
class WeightLoader {
public:
    WeightLoader(Driver& driver, const Operands& operands);

    void load(uint32_t index, const uint8_t* data);

private:
    struct Buffer {
        Resource memory, sent;
    };

    void send(const uint8_t* data, uint64_t bytes);

    Driver& driver_;
    Operands operands_;
    uint32_t threads_;
    std::optional<ThreadPool> pool_;  // if weights are streamed, and so sent again and again
    std::array<Buffer, 2> buffers_;
    uint32_t turn_ = 0;
};

}  // namespace sparkinfer::gpu
