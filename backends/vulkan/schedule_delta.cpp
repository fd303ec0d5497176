// Both delta rules, as the plain recurrence at every width.
#include <bit>

#include "vulkan/schedule.h"

namespace sparkinfer::vulkan {
namespace {

constexpr uint32_t kMostStepSize = 128;  // of a head whose state fits a workgroup's registers

bool decays_by_channel(const StatePart& part) {
    return part.kind == SI_OP_CHANNEL_DELTA;
}

}  // namespace

Recurrence Schedule::bind_recurrence(const PlacedPart& part) const {
    require(std::max(state_.state_bytes, state_.log_bytes) <= UINT32_MAX,
            "the model's recurrent state exceeds 4 GiB");
    return {places_.pass,
            0,
            static_cast<uint32_t>(part.offset),
            static_cast<uint32_t>(part.log_offset),
            static_cast<uint32_t>(part.matrix_bytes()),
            part.log_row_bytes(state_.form),
            part.heads,
            part.value_heads};
}

void Schedule::add_scan(const PlacedPart& part, const DeltaScanArgs& args) {
    Step& step = add({{"delta_scan", kScanRows / 2 * kOctet, {part.size, decays_by_channel(part)}},
                      {part.size / kScanRows, args.state.value_heads, is_wide_ ? 1 : rows_},
                      args},
                     "it keeps the state in registers");
    step.bytes = args.state.matrix_bytes;
    step.dispatch.work = uint64_t{4} * rows_ * args.state.matrix_bytes;
}

// This binds the operands that both rules have, and `inputs` brings the others.
void Schedule::add_recurrence(const auto& op, DeltaPrepareArgs inputs) {
    inputs.alpha = value(op.alpha);
    inputs.beta = value(op.beta);
    inputs.conv = vector(op.conv);
    inputs.decay_rate = vector(op.decay_rate);
    inputs.decay_bias = vector(op.decay_bias);
    inputs.epsilon = op.epsilon;
    const DeltaOutputs outputs{value(op.gate), value(op.output), vector(op.norm)};
    const PlacedPart& part = state_.part_of(*op_);
    require_blocks(part.size);
    require(part.size <= kMostHeadSize, "its head size is above 256");
    Recurrence& state = inputs.state = bind_recurrence(part);
    const auto kernel = [&](const char* shader) {
        return Kernel{shader, kManyThreads, {part.size, decays_by_channel(part)}};
    };
    if (!is_wide_ && part.size <= kMostStepSize && std::has_single_bit(part.size)) {
        const uint32_t threads = std::min(tuning_.most_threads, part.size * kOctet);
        add({{"delta_step", threads, {part.size, decays_by_channel(part), outputs.target.kind}},
             {state.value_heads, rows_},
             DeltaStepArgs{inputs, outputs}},
            "up to 16 rows, with a head's state in one workgroup")
            .bytes = state.matrix_bytes;
        return;
    }
    if (is_wide_) state.prepared = scratch(0, uint64_t{rows_} * state.row_bytes);
    const Vectors results = scratch_floats(1, outputs.target.width);
    add({kernel("delta_prepare"), by_heads(part.channels() / part.size, part.size), inputs},
        "it convolves and normalises");
    add_scan(part, {state, results.at});
    add({kernel("delta_finish"), by_heads(state.value_heads, part.size),
         DeltaFinishArgs{results, outputs, inputs.epsilon}},
        "it normalises and gates");
}

void Schedule::add_delta_rule(const si_delta_rule& op) {
    const Vectors mixed = in_slots(value(op.mixed), op.head_size);
    const uint32_t keys = op.key_heads * op.head_size;
    add_recurrence(op, {{}, mixed, from_column(mixed, keys), from_column(mixed, 2 * keys)});
}

void Schedule::add_channel_delta(const si_channel_delta& op) {
    const auto heads = [&](int32_t index) { return in_slots(value(index), op.head_size); };
    add_recurrence(op, {.query = heads(op.query),
                        .key = heads(op.key),
                        .value = heads(op.value),
                        .decay_floor = op.decay_floor});
}

void Schedule::add_replay() {
    rows_ = 1;
    is_wide_ = false;
    for (op_ = plan_.ops; op_ != plan_.ops + plan_.head_begin; ++op_) {
        if (!is_recurrence(*op_)) continue;
        if (op_->kind == SI_OP_CONVOLUTION) {
            add_convolution(op_->convolution, kReplay);
        } else if (op_->kind == SI_OP_STATE_SPACE) {
            add_state_space(op_->state_space, kReplay);
        } else {
            add_scan(state_.part_of(*op_), {bind_recurrence(state_.part_of(*op_))});
        }
        steps.back().dispatch.is_independent = steps.size() > 1;
    }
}

}  // namespace sparkinfer::vulkan
