// Rotates and scales heads by their row's position: see si_position. A thread takes a pair, and the
// grid is runs of pairs by rows.
#pragma once

#include "gpu/kernels/maths.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(apply_position, PositionArgs, kElementThreads, 1) {
    let_next_kernel_start();
    const uint32_t row = block_index().y, pair = block_index().x * kElementThreads + thread_index();
    const Span& span = args.header.pass->spans[args.wide != 0 ? 0 : row];
    const uint32_t position = span.position + row - span.first_row,
                   periods = args.period != 0 ? position / args.period : 0,
                   column = 2 * pair % args.head_size, unrotated = args.head_size - args.rope_size;
    const float factor = fmaf(args.growth, log1pf(static_cast<float>(periods)), 1);
    const float2 turn = column >= unrotated
                            ? rotation_at(position, args.frequencies[(column - unrotated) / 2])
                            : float2{1, 0};
    wait_for_inputs(args.header);
    if (2 * pair >= args.input.width) return;
    const float2 own = load_result(args.input.at<float2>(row) + pair);
    args.output.at<float2>(row)[pair] = {factor * fmaf(-own.y, turn.y, own.x * turn.x),
                                         factor * fmaf(own.x, turn.y, own.y * turn.x)};
}

}  // namespace sparkinfer::gpu
