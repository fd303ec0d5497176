// output = rms(input * silu(gate)) * weight, for each group by itself. A warp takes a group, and
// the grid is runs of groups by rows.
#pragma once

#include "gpu/kernels/activations.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(group_norm, GroupNormArgs, kElementThreads, 1) {
    constexpr uint32_t kBatch = 8;  // loads in flight
    let_next_kernel_start();
    const uint32_t row = block_index().y,
                   group = block_index().x * (kElementThreads / kLanes) + uniform_warp_index(),
                   first = group * args.size + lane_index();
    wait_for_inputs(args.header);
    if (group * args.size >= args.input.width) return;

    float values[kBatch];
    const auto load = [&](uint32_t done) {
        float gates[kBatch];
        SI_UNROLL
        for (uint32_t i = 0; i < kBatch; ++i) {
            const uint32_t column = first + lesser(done + i * kLanes, args.size - kLanes);
            values[i] = load_result(args.input.at<float>(row) + column);
            gates[i] =
                args.gate.data != nullptr ? load_result(args.gate.at<float>(row) + column) : 0;
        }
        SI_UNROLL
        for (uint32_t i = 0; i < kBatch; ++i) {
            if (args.gate.data != nullptr) values[i] *= silu(gates[i]);
        }
    };
    float squares = 0;
    for (uint32_t done = 0; done < args.size; done += kBatch * kLanes) {
        load(done);
        SI_UNROLL
        for (uint32_t i = 0; i < kBatch; ++i) {
            if (done + i * kLanes < args.size) squares = fmaf(values[i], values[i], squares);
        }
    }
    const float factor =
        fast_rsqrt(divide(lanes_sum(squares), static_cast<float>(args.size)) + args.epsilon);
    for (uint32_t done = 0; done < args.size; done += kBatch * kLanes) {
        if (args.size > kBatch * kLanes) load(done);
        SI_UNROLL
        for (uint32_t i = 0; i < kBatch; ++i) {
            const uint32_t place = done + i * kLanes;
            if (place >= args.size) break;
            const float weight =
                args.weight != nullptr
                    ? args.weight[group * args.weight_stride + place + lane_index()]
                    : 1;
            store_by_lane(args.output, row, first + place, values[i] * factor * weight);
        }
    }
}

}  // namespace sparkinfer::gpu
