#include "gpu/host_traffic.h"

#include <utility>

#include "common/peer.h"

namespace sparkinfer::gpu {
namespace {

using Values = std::span<const int32_t>;
using Places = std::vector<float*>;

Places places_on_device(const Operands& operands, Values values) {
    Places places;
    for (const int32_t value : values) places.push_back(operands.value(value).at<float>(0));
    return places;
}

Places places_in(const Resource& pinned, const Operands& operands, Values values, uint32_t rows) {
    Places places;
    auto* next = static_cast<float*>(pinned.get());
    for (const int32_t value : values) {
        places.push_back(next);
        next += size_t{rows} * operands.value(value).width;
    }
    return places;
}

// A kernel rather than a transfer, so that it joins its neighbours' graph.
void add_copies(const Operands& operands, const si_op& op, Values values, const Places& from,
                const Places& to, uint32_t rows, Schedule& schedule) {
    for (size_t i = 0; i < values.size(); ++i) {
        const uint64_t bytes = sizeof(float) * rows * operands.value(values[i]).width;
        schedule.steps.push_back(
            {op.name, "copies to or from pinned memory", copy_launch(to[i], from[i], bytes), {}});
    }
}

void add_host_step(const si_op& op, const char* reason, std::function<void(Driver&)> work,
                   Schedule& schedule) {
    schedule.steps.push_back({op.name, reason, std::nullopt, std::move(work)});
}

}  // namespace

HostTraffic::HostTraffic(Driver& driver, const MemoryPlan& memory, SendWeight send_weight)
    : stream_(driver.native_stream()), send_weight_(std::move(send_weight)) {
    for (const MailboxPlan& sizes : memory.mailboxes) {
        mailboxes_.push_back(sizes.input_bytes == 0
                                 ? Mailbox{}
                                 : Mailbox{driver.allocate_pinned(sizes.input_bytes),
                                           driver.allocate_pinned(sizes.output_bytes),
                                           driver.create_event()});
    }
}

void HostTraffic::schedule(const Operands& operands, uint32_t begin, uint32_t end, uint32_t rows,
                           Schedule& schedule) const {
    const si_plan& plan = operands.plan();
    for (uint32_t i = begin; i < end; ++i) {
        const si_op& op = plan.ops[i];
        if (op.kind != SI_OP_EXCHANGE) continue;
        const si_peer* peer = op.exchange.peer;
        if (stream_ != nullptr && peer != nullptr && peer->takes_stream != 0) {
            add_launches(operands, begin, i, rows, schedule);
            const auto queue = [&plan, &op, rows, stream = stream_,
                                inputs = places_on_device(operands, inputs_of(op.exchange)),
                                outputs =
                                    places_on_device(operands, outputs_of(op.exchange))](Driver&) {
                call_peer({&plan, &op.exchange, rows, inputs.data(), outputs.data(), stream});
            };
            add_host_step(op, "a collective library queues it", queue, schedule);
        } else {
            const uint32_t send = earliest_send(plan, begin, i);
            add_launches(operands, begin, send, rows, schedule);
            add_send(operands, op, rows, schedule);
            add_launches(operands, send, i, rows, schedule);
            add_receive(operands, op, rows, schedule);
        }
        begin = i + 1;
    }
    add_launches(operands, begin, end, rows, schedule);
}

void HostTraffic::add_launches(const Operands& operands, uint32_t begin, uint32_t end,
                               uint32_t rows, Schedule& schedule) const {
    const si_plan& plan = operands.plan();
    if (!is_wide(plan) || begin >= plan.head_begin) {
        return schedule_narrow(operands, begin, end, rows, schedule);
    }
    for (const si_op& op : std::span(plan.ops + begin, end - begin)) {
        if (const auto weights = streamed_weights(operands.desc, plan, op); !weights.empty()) {
            const auto send = [this, weights](Driver&) {
                for (const uint32_t weight : weights) send_weight_(weight);
            };
            add_host_step(op, "sends weights that stay on the host", send, schedule);
        }
        schedule_wide(operands, op, rows, schedule);
    }
}

void HostTraffic::add_send(const Operands& operands, const si_op& op, uint32_t rows,
                           Schedule& schedule) const {
    const Mailbox& mailbox = mailboxes_[operands.plan_index];
    const Values values = inputs_of(op.exchange);
    add_copies(operands, op, values, places_on_device(operands, values),
               places_in(mailbox.inputs, operands, values, rows), rows, schedule);
    add_host_step(
        op, "marks the inputs as sent", [&mailbox](Driver& driver) { driver.signal(mailbox.sent); },
        schedule);
}

void HostTraffic::add_receive(const Operands& operands, const si_op& op, uint32_t rows,
                              Schedule& schedule) const {
    const Mailbox& mailbox = mailboxes_[operands.plan_index];
    const Values values = outputs_of(op.exchange);
    const Places outputs = places_in(mailbox.outputs, operands, values, rows);
    const auto serve = [&mailbox, &plan = operands.plan(), &op, rows, outputs,
                        inputs = places_in(mailbox.inputs, operands, inputs_of(op.exchange), rows)](
                           Driver& driver) {
        driver.wait(mailbox.sent);
        call_peer({&plan, &op.exchange, rows, inputs.data(), outputs.data(), nullptr});
    };
    add_host_step(op, "another device or rank computes it", serve, schedule);
    add_copies(operands, op, values, outputs, places_on_device(operands, values), rows, schedule);
}

}  // namespace sparkinfer::gpu
