// output = sum of c * softmax(dot(c, scores) / sqrt(mean(c^2) + epsilon)), over a row's candidates.
//
// A block takes a row and reads it twice, four values to a thread.
#pragma once

#include "gpu/kernels/maths.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(mix, MixArgs, kNarrowThreads, 2) {
    let_next_kernel_start();
    auto& sums = shared_at<MixShared>(0)->sums;
    const uint32_t row = block_index().x, lane = lane_index(), quads = args.output.width / 4;
    const auto candidate = [&](uint32_t index, uint32_t quad) {
        return load_result(args.candidates[index].at<float4>(row) + quad);
    };
    wait_for_inputs(args.header);
    for (uint32_t i = 0; i < args.count; ++i) {
        float score = 0, squares = 0;
        for (uint32_t quad = thread_index(); quad < quads; quad += kNarrowThreads) {
            const float4 four = candidate(i, quad);
            score += dot(four, element<float4>(args.scores, quad));
            squares += dot(four, four);
        }
        score = lanes_sum(score);
        squares = lanes_sum(squares);
        if (lane < 2) sums[warp_index()][i][lane] = lane == 0 ? score : squares;
    }
    sync_block();

    float score = 0, squares = 0;
    for (uint32_t warp = 0; warp < kNarrowWarps && lane < args.count; ++warp) {
        score += sums[warp][lane][0];
        squares += sums[warp][lane][1];
    }
    const float mean = squares / static_cast<float>(args.output.width);
    score = lane < args.count ? score * fast_rsqrt(mean + args.epsilon) : -INFINITY;
    const float mass = fast_exp(score - lanes_max(score)), weight = divide(mass, lanes_sum(mass));
    for (uint32_t first = thread_index() - lane; first < quads; first += kNarrowThreads) {
        const uint32_t quad = lesser(first + lane, quads - 1);
        float4 sum{};
        for (uint32_t i = 0; i < args.count; ++i)
            sum = sum + candidate(i, quad) * shuffle(weight, i);
        if (first + lane < quads) args.output.at<float4>(row)[quad] = sum;
    }
}

}  // namespace sparkinfer::gpu
