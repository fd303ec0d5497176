// output = residual + sum of weight * routed[slot], in slot order, + sigmoid(gate) * shared.
// A thread per four outputs; the grid is runs of columns by rows.
#pragma once

#include "gpu/kernels/routing.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(combine_experts, CombineArgs, kElementThreads, 1) {
    let_next_kernel_start();
    wait_for_inputs(args.header);
    const uint32_t row = block_index().y, quad = block_index().x * kElementThreads + thread_index(),
                   slots = args.routes.width;
    if (4 * quad >= args.output.width) return;
    float4 sum{};
    const auto add = [&](float weight, const Vectors& from, uint32_t vector) {
        const float4 four = load_result(from.at<float4>(vector) + quad);
        sum = {fmaf(weight, four.x, sum.x), fmaf(weight, four.y, sum.y),
               fmaf(weight, four.z, sum.z), fmaf(weight, four.w, sum.w)};
    };
    for (uint32_t slot = 0; slot < slots; ++slot) {
        add(load_route(args.routes.at<Route>(row) + slot).weight, args.routed, row * slots + slot);
    }
    if (args.shared.data != nullptr) {
        add(args.shared_gate.data != nullptr ? sigmoid(load_result(args.shared_gate.at<float>(row)))
                                             : 1,
            args.shared, row);
    }
    if (args.residual.data != nullptr) add(1, args.residual, row);
    args.output.at<float4>(row)[quad] = sum;
}

}  // namespace sparkinfer::gpu
