// y = (x / sqrt(mean(x^2) + epsilon)) * weight for a wide pass, as F32 and as F16.
//
// A small block takes a row, so that many rows are in flight. It reads the row twice, four values
// to a thread, and writes whole lines.
#pragma once

#include "gpu/kernels/activations.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(wide_norm, NormArgs, kElementThreads, 8) {
    constexpr uint32_t kWarps = kElementThreads / kLanes;
    let_next_kernel_start();
    wait_for_inputs(args.header);
    const Norm& norm = args.norm;
    const uint32_t row = block_index().x, quads = norm.input.width / 4;
    const float4* input = norm.input.at<float4>(row);
    float sum = 0;
    for (uint32_t quad = thread_index(); quad < quads; quad += kElementThreads) {
        const float4 four = load_result(input + quad);
        sum += dot(four, four);
    }
    sum = lanes_sum(sum);
    if (lane_index() == 0) shared_at<float>(0)[warp_index()] = sum;
    sync_block();
    const float squares = lanes_sum<kWarps>(shared_at<float>(0)[lane_index() % kWarps]);
    const float factor = fast_rsqrt(fmaf(squares, norm.inverse_width, norm.epsilon));
    LargestHalf seen;
    for (uint32_t quad = thread_index(); quad < quads; quad += kElementThreads) {
        const float4 four = load_result(input + quad) * factor * element<float4>(norm.weight, quad);
        if (norm.output.data != nullptr) norm.output.at<float4>(row)[quad] = four;
        if (norm.packed.data == nullptr) continue;
        const uint2 halves = store_halves(norm.packed, row, quad, four);
        seen.include(halves.x);
        seen.include(halves.y);
    }
    if (norm.packed.data != nullptr) finish_halves<BlockTeam>(norm.packed, row, seen);
}

}  // namespace sparkinfer::gpu
