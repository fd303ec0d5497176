// The causal convolution: see si_convolution. A thread takes one channel through up to 16 rows, and
// the grid is runs of channels by those stretches.
//
// In a narrow pass a stretch is a sequence's rows. The thread first applies the committed rows of
// the log to the state, and then logs its own.
#pragma once

#include "gpu/kernels/activations.cuh"
#include "gpu/kernels/conv_window.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(convolve, ConvolutionArgs, kElementThreads, 1) {
    let_next_kernel_start();
    const PlainState& state = args.state;
    const bool wide = state.wide != 0;
    const Span& span = args.header.pass->spans[wide ? 0 : block_index().y];
    const uint32_t channel = block_index().x * kElementThreads + thread_index(),
                   first = block_index().y * (wide ? SI_RUN_ROWS : 1),
                   span_end = span.first_row + span.rows,
                   end = lesser(first + SI_RUN_ROWS, span_end);
    if (channel >= args.input.width || (!wide && first != span.first_row))
        return wait_for_inputs(args.header);
    const auto window_in = [&](void* whole) -> ConvWindow& {
        return element<ConvWindow>(state.in(whole), channel);
    };
    const float4 taps = element<float4>(args.taps, channel);
    const float bias = args.bias != nullptr ? args.bias[channel] : 0;
    ConvWindow window = window_in(span.state);
    for (uint32_t i = 0; i < span.committed_log_rows; ++i)
        window.push(state.logged(span, i)[channel]);
    if (span.committed_log_rows != 0) window_in(span.state) = window;
    wait_for_inputs(args.header);

    const auto factor = [&](const Vectors& from, uint32_t row) {
        return from.data != nullptr ? load_result(from.at<float>(row) + channel) : 1;
    };
    const auto input = [&](uint32_t row) {
        return factor(args.input, row) * factor(args.before, row);
    };
    if (first != span.first_row) window = {input(first - 3), input(first - 2), input(first - 1)};
    for (uint32_t row = first; row < end; ++row) {
        const float value = input(row), after = factor(args.after, row),
                    sum = window.sum(taps, value) + bias;
        window.push(value);
        if (!wide) state.logged(span, row - first)[channel] = value;
        store_by_lane(args.output, row, channel, (args.activates != 0 ? silu(sum) : sum) * after);
    }
    if (wide && end == span_end) window_in(span.spare_state) = window;
}

}  // namespace sparkinfer::gpu
