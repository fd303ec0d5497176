// y = (x / sqrt(mean(x^2) + epsilon)) * weight for one row, by a block of kNarrowThreads.
// Each thread takes one octet per sweep.
#pragma once

#include "gpu/kernels/activations.cuh"

namespace sparkinfer::gpu {

SI_DEVICE_FN const float* norm_input(const Header& header, const Norm& norm, uint32_t row) {
    return norm.input.at<float>(norm.picks_outputs != 0 ? header.pass->outputs[row].row : row);
}

SI_DEVICE_FN float sum_of_squares(const Octet& values) {
    float even = 0, odd = 0;
    SI_UNROLL
    for (const float2 pair : values.pairs) {
        even = fmaf(pair.x, pair.x, even);
        odd = fmaf(pair.y, pair.y, odd);
    }
    return even + odd;
}

// After each warp has stored its sum of squares and the block has synchronised.
SI_DEVICE_FN float norm_factor(const Norm& norm, const float* warp_sums) {
    static_assert(kNarrowWarps == 16);
    float quarters[4];
    SI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
        const float4 four = element<float4>(warp_sums, i);
        quarters[i] = (four.x + four.y) + (four.z + four.w);
    }
    return fast_rsqrt(fmaf((quarters[0] + quarters[1]) + (quarters[2] + quarters[3]),
                           norm.inverse_width, norm.epsilon));
}

SI_DEVICE_FN Octet normalised(Octet values, float factor, const Octet& weights) {
    SI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
        values.pairs[i] = {values.pairs[i].x * factor * weights.pairs[i].x,
                           values.pairs[i].y * factor * weights.pairs[i].y};
    }
    return values;
}

// For a row of at most kSweeps, held in registers. It waits for the kernel's inputs, calls loaded()
// once the row has arrived, and then whole warps call emit(octet, values) for each tile of the row.
template <uint32_t kSweeps, class Loaded, class Emit>
SI_DEVICE_FN void norm_in_registers(const Header& header, const Norm& norm, uint32_t row,
                                    float* warp_sums, const Loaded& loaded, const Emit& emit) {
    const uint32_t width = norm.input.width, warp = uniform_warp_index();
    if (warp * kTileColumns >= width) {
        if (lane_index() == 0) warp_sums[warp] = 0;
        wait_for_inputs(header);
        sync_block();
        return loaded();
    }
    const float* input = norm_input(header, norm, row);
    Octet weights[kSweeps], values[kSweeps];
    SI_UNROLL
    for (uint32_t i = 0; i < kSweeps; ++i) {
        weights[i] = load_octet(norm.weight, width, i * kNarrowThreads + thread_index());
    }
    wait_for_inputs(header);
    float sum = 0;
    SI_UNROLL
    for (uint32_t i = 0; i < kSweeps; ++i) {
        values[i] = load_octet(input, width, i * kNarrowThreads + thread_index());
    }
    SI_UNROLL
    for (const Octet& octet : values) sum += sum_of_squares(octet);
    sum = lanes_sum(sum);
    if (lane_index() == 0) warp_sums[warp] = sum;
    sync_block();
    loaded();
    const float factor = norm_factor(norm, warp_sums);
    SI_UNROLL
    for (uint32_t i = 0; i < kSweeps; ++i) {
        if (i == 0 || (i * kNarrowWarps + warp) * kTileColumns < width) {
            emit(i * kNarrowThreads + thread_index(), normalised(values[i], factor, weights[i]));
        }
    }
}

template <class Loaded, class Emit>
SI_DEVICE_FN void fused_norm(const Header& header, const Norm& norm, uint32_t row, float* warp_sums,
                             const Loaded& loaded, const Emit& emit) {
    if (norm.input.width <= 8 * kNarrowThreads) {
        return norm_in_registers<1>(header, norm, row, warp_sums, loaded, emit);
    }
    norm_in_registers<kFusedNormSweeps>(header, norm, row, warp_sums, loaded, emit);
}

SI_DEVICE_FN void store_norm_outputs(const Norm& norm, uint32_t row, uint32_t octet,
                                     const Octet& values) {
    if (norm.output.data != nullptr) store_octet(norm.output, row, octet, values);
    if (norm.packed.data != nullptr) store_octet(norm.packed, row, octet, values);
}

SI_DEVICE_FN void store_norm(const Header& header, const Norm& norm, uint32_t row,
                             float* warp_sums) {
    fused_norm(
        header, norm, row, warp_sums, [] {},
        [&](uint32_t octet, const Octet& values) { store_norm_outputs(norm, row, octet, values); });
}

}  // namespace sparkinfer::gpu
