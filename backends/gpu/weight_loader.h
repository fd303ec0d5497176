// Sends weights to the device and repacks them there.
#pragma once

#include "blocks/weight_range.h"
#include "gpu/operands.h"
#include "platform/thread_pool.h"

namespace sparkinfer::gpu {

// Two pinned buffers take turns, so that reading the file overlaps the copy to the device.
class WeightLoader {
public:
    WeightLoader(Driver& driver, const Operands& operands);

    // A `range` takes the bytes in as they pass.
    void load(uint32_t index, const uint8_t* data, WeightRange* range = nullptr);

private:
    struct Buffer {
        Resource memory, sent;
    };

    void send(const uint8_t* data, uint64_t bytes, uint32_t block_bytes, WeightRange* range);

    Driver& driver_;
    Operands operands_;
    ThreadPool pool_;
    std::array<Buffer, 2> buffers_;
    uint32_t turn_ = 0;
};

}  // namespace sparkinfer::gpu
