// Launches a range of a plan's ops in segments, which it cuts at the exchanges with other devices.
//
// The device runs up to a send op, which copies values to the outbox. While it goes on with the ops
// that follow, the host waits for that copy and has a peer fill the inbox. The next segment opens
// with the receive op. One exchange ends before the next begins, so all plans share the two boxes.
#pragma once

#include <functional>

#include "exec/device_queue.h"

namespace sparkinfer::exec {

// One exchange of a pass. Each of its values has `rows` dense rows.
struct Trade {
    const si_plan* plan;
    const si_exchange* op;
    uint32_t rows;
    const float* const* inputs;
    float* const* outputs;
    void* stream;  // null if the values are in host memory
};

// Computes an exchange's outputs. If it `takes_stream` and the device has one, it gets that and
// device addresses without any wait, and only queues its work.
struct Peer {
    std::function<void(const Trade&)> serve = {};
    bool takes_stream = false;
};

// Who hears of each stage's time, if anyone.
struct Timing {
    si_stage_callback callback = nullptr;
    void* user = nullptr;
};

uint64_t mailbox_bytes(const si_model_desc& desc);

// Where a wide pass that is at `begin` can pause next: after one op, or after a whole exchange.
uint32_t end_of_part(const si_plan& plan, uint32_t begin);

class Segments {
public:
    Segments(const DeviceQueue& queue, const si_model_desc& desc, Peer peer);

    [[nodiscard]] si_address outbox() const { return boxes_ ? boxes_->address : 0; }
    [[nodiscard]] si_address inbox() const { return outbox() + box_bytes_; }
    // The device has this frame, and the range has both halves of each of its exchanges.
    void launch(const si_frame& frame, uint32_t begin, uint32_t end, Timing timing) const;

private:
    void trade(const si_frame& frame, const si_op& receive, Timing timing) const;

    const DeviceQueue& queue_;
    const si_model_desc& desc_;
    Peer peer_;
    void* stream_;  // null unless the peer takes it
    uint64_t box_bytes_;
    Allocation boxes_;
};

}  // namespace sparkinfer::exec
