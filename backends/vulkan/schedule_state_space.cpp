// The plain recurrences: convolutions and state spaces.
#include "vulkan/schedule.h"

namespace sparkinfer::vulkan {

PlainState Schedule::bind_plain_state() const {
    const Recurrence state = bind_recurrence(state_.part_of(*op_));
    return {state.pass, state.offset, state.log_offset, state.row_bytes, state.value_heads};
}

void Schedule::add_convolution(const si_convolution& op, uint32_t pass) {
    const ConvolutionArgs args{bind_plain_state(), value(op.input),  value(op.before),
                               value(op.after),    value(op.output), vector(op.taps),
                               vector(op.bias)};
    require_blocks(args.source.width);
    const Kernel kernel{"convolution",
                        kFewThreads,
                        {pass, op.before != SI_NONE, op.after != SI_NONE, op.bias != SI_NONE,
                         op.activates, args.target.kind}};
    Grid grid = by_columns(args.source.width);
    if (is_wide_) grid.y = divide_up(rows_, kNarrowRows);
    add({kernel, grid, args}).bytes = state_.part_of(*op_).bytes;
}

void Schedule::add_state_space(const si_state_space& op, uint32_t pass) {
    require(op.head_size % 4 == 0 && op.state_size % kBlock == 0 && op.state_size <= kMostSpaceSize,
            "its heads are not a multiple of 4, or its state of 32 up to 128");
    const StateSpaceArgs args{
        bind_plain_state(),    value(op.mixed),      value(op.time),  value(op.output),
        vector(op.decay_rate), vector(op.time_bias), vector(op.skip), op.groups};
    Step& step = add({{"state_space", kSpaceRows * kOctet, {pass, op.head_size, op.state_size}},
                      {divide_up(op.head_size, kSpaceRows), op.heads, is_wide_ ? 1 : rows_},
                      args},
                     "it keeps the state in registers");
    step.bytes = state_.part_of(*op_).bytes;
    step.dispatch.work = uint64_t{4} * rows_ * step.bytes;
}

}  // namespace sparkinfer::vulkan
