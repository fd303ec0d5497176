// Gives their scales to the F16 vectors that an op has stored. A warp takes a short vector, and a
// block a long one.
#pragma once

#include "gpu/kernels/scaled_halves.cuh"

namespace sparkinfer::gpu {

template <class Team>
SI_DEVICE_FN void scale_vector(const ScaleHalvesArgs& args, uint32_t vector) {
    constexpr uint32_t kBatch = 4;  // loads in flight
    const uint32_t runs = args.vectors.width / 8;
    LargestHalf seen;
    for (uint32_t first = Team::index(); first < runs; first += kBatch * Team::size()) {
        uint4 words[kBatch];
        SI_UNROLL
        for (uint32_t i = 0; i < kBatch; ++i) {
            const uint32_t run = first + i * Team::size();
            words[i] = run < runs ? load_result(args.vectors.at<uint4>(vector) + run) : uint4{};
        }
        SI_UNROLL
        for (const uint4& eight : words) {
            seen.include(eight.x);
            seen.include(eight.y);
            seen.include(eight.z);
            seen.include(eight.w);
        }
    }
    finish_halves<Team>(args.vectors, vector, seen);
}

SI_KERNEL(scale_halves, ScaleHalvesArgs, kElementThreads, 4) {
    let_next_kernel_start();
    wait_for_inputs(args.header);
    if (args.vectors.width > kMostWarpHalves) return scale_vector<BlockTeam>(args, block_index().x);
    const uint32_t vector = block_index().x * (kElementThreads / kLanes) + uniform_warp_index();
    if (vector < args.count) scale_vector<WarpTeam>(args, vector);
}

}  // namespace sparkinfer::gpu
