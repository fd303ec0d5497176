// Both delta rules, as the plain recurrence at every width.
#include <bit>

#include "vulkan/schedule.h"

namespace sparkinfer::vulkan {

constexpr uint32_t kMostStepSize = 128;  // of a head whose state fits a workgroup's registers

void Schedule::add_scan(const RecurrentShape& shape, const DeltaScanArgs& args) {
    Step& step = add({{"delta_scan", kScanRows / 2 * kOctet, {shape.size, shape.by_channel}},
                      {shape.size / kScanRows, args.state.value_heads, is_wide_ ? 1 : rows_},
                      args},
                     "it keeps the state in registers");
    step.bytes = args.state.matrix_bytes;
    step.dispatch.work = uint64_t{4} * rows_ * args.state.matrix_bytes;
}

void Schedule::add_recurrence(const RecurrentShape& shape, DeltaPrepareArgs inputs,
                              const DeltaOutputs& outputs) {
    require_blocks(shape.size);
    require(shape.size <= kMostHeadSize, "its head size is above 256");
    Recurrence& state = inputs.state = shape.places;
    state.pass = places_.pass;
    const auto kernel = [&](const char* shader) {
        return Kernel{shader, kManyThreads, {shape.size, shape.by_channel}};
    };
    if (!is_wide_ && shape.size <= kMostStepSize && std::has_single_bit(shape.size)) {
        const uint32_t threads = std::min(tuning_.most_threads, shape.size * kOctet);
        add({{"delta_step", threads, {shape.size, shape.by_channel, outputs.target.kind}},
             {state.value_heads, rows_},
             DeltaStepArgs{inputs, outputs}},
            "up to 16 rows, with a head's state in one workgroup")
            .bytes = state.matrix_bytes;
        return;
    }
    if (is_wide_) state.prepared = scratch(0, uint64_t{rows_} * state.row_bytes);
    const Vectors results = scratch_floats(1, outputs.target.width);
    add({kernel("delta_prepare"), by_heads(shape.channels / shape.size, shape.size), inputs},
        "it convolves and normalises");
    add_scan(shape, {state, results.at});
    add({kernel("delta_finish"), by_heads(state.value_heads, shape.size),
         DeltaFinishArgs{results, outputs, inputs.epsilon}},
        "it normalises and gates");
}

void Schedule::add_delta_rule(const si_delta_rule& op) {
    const Vectors mixed = in_slots(value(op.mixed), op.head_size);
    const uint32_t keys = op.key_heads * op.head_size;
    add_recurrence(state_.recurrents.at(op.state),
                   {{},
                    mixed,
                    from_column(mixed, keys),
                    from_column(mixed, 2 * keys),
                    value(op.alpha),
                    value(op.beta),
                    vector(op.conv),
                    vector(op.decay_rate),
                    vector(op.decay_bias),
                    0,
                    op.epsilon},
                   {value(op.gate), value(op.output), vector(op.norm)});
}

void Schedule::add_channel_delta(const si_channel_delta& op) {
    const auto heads = [&](int32_t index) { return in_slots(value(index), op.head_size); };
    add_recurrence(state_.channel_recurrents.at(op.state),
                   {{},
                    heads(op.query),
                    heads(op.key),
                    heads(op.value),
                    value(op.alpha),
                    value(op.beta),
                    vector(op.conv),
                    vector(op.decay_rate),
                    vector(op.decay_bias),
                    op.decay_floor,
                    op.epsilon},
                   {value(op.gate), value(op.output), vector(op.norm)});
}

void Schedule::add_replay() {
    op_ = plan_.ops;
    rows_ = 1;
    is_wide_ = false;
    for (const auto* shapes : {&state_.recurrents, &state_.channel_recurrents}) {
        for (const RecurrentShape& shape : *shapes) {
            DeltaScanArgs args{shape.places};
            args.state.pass = places_.pass;
            add_scan(shape, args);
            steps.back().dispatch.is_independent = steps.size() > 1;
        }
    }
}

}  // namespace sparkinfer::vulkan
