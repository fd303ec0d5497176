// What crosses the bus in the middle of a pass: the values of exchange ops, and streamed weights.
#include "common/peer.h"
#include "vulkan/schedule.h"
#include "vulkan/weights.h"

namespace sparkinfer::vulkan {
namespace {

std::vector<float*> places_in(const Buffer& buffer, const si_plan& plan,
                              std::span<const int32_t> values, uint32_t rows) {
    std::vector<float*> places;
    auto* next = reinterpret_cast<float*>(buffer.mapped);
    for (const int32_t value : values) {
        places.push_back(next);
        next += size_t{rows} * plan.values[value].width;
    }
    return places;
}

}  // namespace

// A kernel rather than a transfer, so that it joins its neighbours' recording.
void Schedule::add_copies(std::span<const int32_t> values, bool to_host) {
    const Buffer& buffer = to_host ? places_.mailbox->inputs : places_.mailbox->outputs;
    uint64_t offset = 0;
    for (const int32_t index : values) {
        const Vectors own = value(index);
        const Address host = buffer.address + offset;
        add({{"copy", kManyThreads},
             {divide_up(own.width, kManyThreads), rows_},
             to_host ? CopyArgs{own.at, host, own.width} : CopyArgs{host, own.at, own.width}},
            to_host ? "copies to the host's memory" : "copies from the host's memory")
            .dispatch.is_independent = offset != 0;
        offset += uint64_t{rows_} * own.row_stride;
    }
}

void Schedule::add_send(const si_exchange& op) {
    add_copies(inputs_of(op), true);
    add({}, "submits the work so far").on_host = [mailbox = places_.mailbox](Queue& queue) {
        mailbox->sent = queue.submit();
    };
}

void Schedule::add_receive(const si_exchange& op) {
    add({}, "another device or rank computes it").on_host =
        [&plan = plan_, &op, rows = rows_, mailbox = places_.mailbox](Queue& queue) {
            queue.submit();
            queue.wait(mailbox->sent);
            const auto inputs = places_in(mailbox->inputs, plan, inputs_of(op), rows);
            const auto outputs = places_in(mailbox->outputs, plan, outputs_of(op), rows);
            call_peer({&plan, &op, rows, inputs.data(), outputs.data(), nullptr});
        };
    add_copies(outputs_of(op), false);
}

void Schedule::add_streaming() {
    const std::vector<uint32_t> streamed = streamed_weights(desc_, plan_, *op_);
    if (streamed.empty()) return;
    add({}, "sends weights that stay on the host").on_host =
        [streamed, weights = places_.weight_store](Queue&) {
            for (const uint32_t index : streamed) weights->send(index);
        };
}

}  // namespace sparkinfer::vulkan
