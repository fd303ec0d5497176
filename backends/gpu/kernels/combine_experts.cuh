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
    const auto load = [&](const Vectors& from, uint32_t vector) {
        return load_result(from.at<float4>(vector) + quad);
    };
    const bool has_shared = args.shared.data != nullptr,
               has_gate = args.shared_gate.data != nullptr,
               has_residual = args.residual.data != nullptr;
    const float4 shared = has_shared ? load(args.shared, row) : float4{},
                 residual = has_residual ? load(args.residual, row) : float4{};
    const float gate = has_gate ? load_result(args.shared_gate.at<float>(row)) : 0;
    float4 sum{};
    const auto add = [&](float weight, float4 four) {
        sum = {fmaf(weight, four.x, sum.x), fmaf(weight, four.y, sum.y),
               fmaf(weight, four.z, sum.z), fmaf(weight, four.w, sum.w)};
    };
    // A narrow pass is bound by latency, so the loads of several slots are in flight at once.
    constexpr uint32_t kTogether = 8;
    SI_NO_UNROLL
    for (uint32_t first = 0; first < slots; first += kTogether) {
        float weights[kTogether];
        float4 results[kTogether];
        SI_UNROLL
        for (uint32_t i = 0; i < kTogether; ++i) {
            const uint32_t slot = lesser(first + i, slots - 1);
            weights[i] = load_route(args.routes.at<Route>(row) + slot).weight;
            results[i] = load(args.routed, row * slots + slot);
        }
        SI_UNROLL
        for (uint32_t i = 0; i < kTogether; ++i) {
            if (first + i < slots) add(weights[i], results[i]);
        }
    }
    if (has_shared) add(has_gate ? sigmoid(gate) : 1, shared);
    if (has_residual) add(1, residual);
    args.output.at<float4>(row)[quad] = sum;
}

}  // namespace sparkinfer::gpu
