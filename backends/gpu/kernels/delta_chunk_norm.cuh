// The chunked delta rule's last kernel: output = rms(o / sqrt(128), norm) * silu(gate). The factor
// of q is left until here to keep small read-outs in F16's range.
//
// The grid is value heads by chunks. A warp takes a band, and a lane four values.
#pragma once

#include "gpu/kernels/activations.cuh"
#include "gpu/kernels/delta_chunk_squares.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(delta_norm, DeltaChunkArgs, kChunkThreads, 3) {
    let_next_kernel_start();
    const uint32_t head = block_index().x, chunk = block_index().y, band = uniform_warp_index();
    const uint32_t rows = args.header.pass->spans[0].rows,
                   first_row = chunk * kChunkRows + band * kBandRows;
    const uint32_t lane = lane_index(), quad = head * kLanes + lane;
    const float4 weight = element<float4>(args.norm, lane);
    const ChunkValues& values = args.values[chunk * args.value_heads + head];
    wait_for_inputs(args.header);

    Fragment read[2][4];
    float4 results[kBandRows];  // first the gates
    SI_UNROLL
    for (uint32_t i = 0; i < 8; ++i) {
        read[i % 2][i / 2] = load_fragment(values.bands[band][i % 2][i / 2][lane]);
    }
    SI_UNROLL
    for (uint32_t row = 0; row < kBandRows; ++row) {
        results[row] = load_result(args.gate.at<float4>(lesser(first_row + row, rows - 1)) + quad);
    }
    SI_UNROLL
    for (uint32_t row = 0; row < kBandRows; ++row) {
        float o[4];
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            const float2 two_rows =
                unpack_halves(read[i / 2][row / 2 % 4].words[row / 8 * 2 + i % 2]);
            o[i] = row % 2 == 0 ? two_rows.x : two_rows.y;
        }
        const float squares =
            lanes_sum(fmaf(o[0], o[0], o[1] * o[1]) + fmaf(o[2], o[2], o[3] * o[3]));
        const float factor =
            fast_rsqrt(fmaf(squares, 1.0F / kDeltaSize, args.epsilon * kDeltaSize));
        const float4 gate = results[row];
        results[row] = {
            o[0] * factor * weight.x * silu(gate.x), o[1] * factor * weight.y * silu(gate.y),
            o[2] * factor * weight.z * silu(gate.z), o[3] * factor * weight.w * silu(gate.w)};
    }
    SI_UNROLL
    for (uint32_t row = 0; row < kBandRows; ++row) {
        if (first_row + row >= rows) break;
        store_quad(args.output, first_row + row, quad, results[row]);
    }
}

}  // namespace sparkinfer::gpu
