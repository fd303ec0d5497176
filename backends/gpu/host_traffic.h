// What crosses the bus in the middle of a pass: the values of exchange ops, and streamed weights.
#pragma once

#include "gpu/schedule.h"

namespace sparkinfer::gpu {

class HostTraffic {
public:
    // Queues a streamed weight's upload to its place.
    using SendWeight = std::function<void(uint32_t weight)>;

    HostTraffic(Driver& driver, const MemoryPlan& memory, SendWeight send_weight);

    // Appends the steps of a trunk's or head's ops. Without traffic they are the launches alone.
    void schedule(const Operands& operands, uint32_t begin, uint32_t end, uint32_t rows,
                  Schedule& schedule) const;

private:
    // Pinned memory. One exchange ends before the next of its plan begins.
    struct Mailbox {
        Resource inputs, outputs, sent;
    };

    void add_launches(const Operands& operands, uint32_t begin, uint32_t end, uint32_t rows,
                      Schedule& schedule) const;
    void add_send(const Operands& operands, const si_op& op, uint32_t rows,
                  Schedule& schedule) const;
    void add_receive(const Operands& operands, const si_op& op, uint32_t rows,
                     Schedule& schedule) const;

    void* stream_;
    SendWeight send_weight_;
    std::vector<Mailbox> mailboxes_;  // by plan
};

}  // namespace sparkinfer::gpu
