// output = [part 0; part 1; ...], a part being x or (x / sqrt(mean(x^2) + epsilon)) * norm.
// A block takes one part of one row, and a warp 32 columns at a time.
#pragma once

#include "gpu/kernels/activations.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(join, JoinArgs, kNarrowThreads, 2) {
    constexpr uint32_t kBatch = 4;  // loads in flight
    let_next_kernel_start();
    const uint32_t row = block_index().x, part = block_index().y, width = args.parts[part].width;
    const float* input = args.parts[part].at<float>(row);
    const float* norm = args.norms[part];
    const auto load = [&](const float* from, uint32_t first, float(&values)[kBatch]) {
        SI_UNROLL
        for (uint32_t i = 0; i < kBatch; ++i) {
            const uint32_t column = first + i * kNarrowThreads;
            values[i] = column < width ? load_result(from + column) : 0;
        }
    };
    wait_for_inputs(args.header);

    float values[kBatch], factor = 1;
    if (norm != nullptr) {
        float sum = 0;
        for (uint32_t first = thread_index(); first < width; first += kBatch * kNarrowThreads) {
            load(input, first, values);
            SI_UNROLL
            for (const float value : values) sum = fmaf(value, value, sum);
        }
        float* warp_sums = shared_at<float>(0);
        sum = lanes_sum(sum);
        if (lane_index() == 0) warp_sums[warp_index()] = sum;
        sync_block();
        sum = lanes_sum<kNarrowWarps>(warp_sums[lane_index() % kNarrowWarps]);
        factor = fast_rsqrt(divide(sum, static_cast<float>(width)) + args.epsilon);
    }
    for (uint32_t start = uniform_warp_index() * kLanes; start < width;
         start += kBatch * kNarrowThreads) {
        float weights[kBatch] = {1, 1, 1, 1};
        load(input, start + lane_index(), values);
        if (norm != nullptr) load(norm, start + lane_index(), weights);
        SI_UNROLL
        for (uint32_t i = 0; i < kBatch; ++i) {
            const uint32_t first = start + i * kNarrowThreads;
            if (first >= width) break;
            store_by_lane(args.output, row, part * width + first + lane_index(),
                          values[i] * factor * weights[i]);
        }
    }
}

}  // namespace sparkinfer::gpu
