// The norm as a kernel of its own, with one block per row.
#pragma once

#include "gpu/kernels/norm.cuh"

namespace sparkinfer::gpu {

// A row too wide for registers is read twice.
SI_KERNEL(rms_norm, NormArgs, kNarrowThreads, 2) {
    let_next_kernel_start();
    const Norm& norm = args.norm;
    const uint32_t row = block_index().x, width = norm.input.width,
                   end = round_up(width, kTileColumns) / 8;
    float* warp_sums = shared_at<float>(0);
    if (width <= kMostFusedNormWidth) return store_norm(args.header, norm, row, warp_sums);

    const float* input = norm_input(args.header, norm, row);
    wait_for_inputs(args.header);
    float sum = 0;
    for (uint32_t octet = thread_index(); octet < end; octet += kNarrowThreads) {
        sum += sum_of_squares(load_octet(input, width, octet));
    }
    sum = lanes_sum(sum);
    if (lane_index() == 0) warp_sums[warp_index()] = sum;
    sync_block();
    const float factor = norm_factor(norm, warp_sums);
    for (uint32_t octet = thread_index(); octet < end; octet += kNarrowThreads) {
        store_norm_outputs(norm, row, octet,
                           normalised(load_octet(input, width, octet), factor,
                                      load_octet(norm.weight, width, octet)));
    }
}

}  // namespace sparkinfer::gpu
