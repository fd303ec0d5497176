#include "exec/segments.h"

#include <array>
#include <chrono>

#include "common/backend_table.h"
#include "common/plan_facts.h"

namespace sparkinfer::exec {

uint64_t mailbox_bytes(const si_model_desc& desc) {
    uint64_t floats = 0;
    for (const si_plan& plan : std::span(desc.plans, desc.plan_count)) {
        for (const si_op& op : std::span(plan.ops, plan.op_count)) {
            if (op.kind != SI_OP_SEND && op.kind != SI_OP_RECEIVE) continue;
            uint64_t width = 0;
            for (const int32_t value : copied_values(op)) width += plan.values[value].width;
            floats = std::max(floats, width * most_rows(plan, op));
        }
    }
    return 2 * ((floats * sizeof(float) + 255) / 256 * 256);
}

uint32_t end_of_part(const si_plan& plan, uint32_t begin) {
    uint32_t last = begin;
    while (plan.ops[begin].kind == SI_OP_SEND && plan.ops[last].kind != SI_OP_RECEIVE) ++last;
    return last + 1;
}

Segments::Segments(const DeviceQueue& queue, const si_model_desc& desc, Peer peer)
    : queue_(queue),
      desc_(desc),
      peer_(std::move(peer)),
      stream_(peer_.takes_stream ? queue.table().native_stream(queue.handle()) : nullptr),
      box_bytes_(stream_ == nullptr ? mailbox_bytes(desc) / 2 : 0),
      boxes_(box_bytes_ != 0 ? queue.allocate(2 * box_bytes_, true) : nullptr) {}

void Segments::launch(const si_frame& frame, uint32_t begin, uint32_t end, Timing timing) const {
    const auto launch_up_to = [&](uint32_t stop) {
        if (begin != stop)
            queue_.call(&si_backend::launch, frame.plan, begin, stop, timing.callback, timing.user);
        begin = stop;
    };
    const si_op* ops = desc_.plans[frame.plan].ops;
    const bool has_exchanges = boxes_ || stream_ != nullptr;
    uint64_t sent = 0;
    for (uint32_t i = begin; has_exchanges && i < end; ++i) {
        if (ops[i].kind != SI_OP_SEND && ops[i].kind != SI_OP_RECEIVE) continue;
        if (stream_ != nullptr) {
            // Nothing is copied, so both ops are skipped.
            launch_up_to(i);
            ++begin;
        } else if (ops[i].kind == SI_OP_SEND) {
            launch_up_to(i + 1);
            sent = queue_.signal();
        } else {
            launch_up_to(i);
            queue_.call(&si_backend::signal, nullptr);
            queue_.wait(sent);
        }
        if (ops[i].kind == SI_OP_RECEIVE) trade(frame, ops[i], timing);
    }
    launch_up_to(end);
}

void Segments::trade(const si_frame& frame, const si_op& receive, Timing timing) const {
    if (!peer_.serve) fail(SI_INVALID_ARGUMENT, "the plan has an exchange, but there is no peer");
    const si_plan& plan = desc_.plans[frame.plan];
    const si_exchange& op = receive.exchange;
    const uint32_t rows =
        &receive < plan.ops + plan.head_begin ? frame.row_count : frame.draw_count;
    const auto places_of = [&](std::span<const int32_t> values, uint64_t offset) {
        std::array<float*, SI_MAX_EXCHANGED> places{};
        for (size_t i = 0; const int32_t value : values) {
            places[i++] = stream_ != nullptr
                              ? pointer_to<float>(queue_.locate(frame.plan, value).address)
                              : static_cast<float*>(boxes_->host) + offset;
            offset += uint64_t{rows} * plan.values[value].width;
        }
        return places;
    };
    const auto inputs = places_of({op.inputs, op.input_count}, 0);
    const auto outputs = places_of({op.outputs, op.output_count}, box_bytes_ / sizeof(float));
    const auto start = std::chrono::steady_clock::now();
    peer_.serve({&plan, &op, rows, inputs.data(), outputs.data(), stream_});
    if (timing.callback == nullptr) return;
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    const si_stage stage{receive.name, "host", "another device or rank computes it", 0,
                         time.count()};
    timing.callback(timing.user, &stage);
}

}  // namespace sparkinfer::exec
