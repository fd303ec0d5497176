// The chunked delta rule's first kernel: y = silu(convolution of `mixed`), with q and k at unit
// length, in F16. It also writes the final convolution windows.
//
// The grid is the heads of q, k and v by chunks. A warp takes a band, and a lane four channels.
// Rows past the pass's end repeat its last, which keeps them finite; the solve gives them no
// weight.
#pragma once

#include "gpu/kernels/delta_chunk_squares.cuh"
#include "gpu/kernels/delta_step.cuh"

namespace sparkinfer::gpu {

SI_DEVICE_FN void store_unit_band(const float (&band)[kBandRows][4], ChunkVectors& to) {
    const uint32_t lane = lane_index();
    SI_UNROLL
    for (uint32_t row = 0; row < kBandRows; ++row) {
        const float(&y)[4] = band[row];
        const float squares =
            lanes_sum(fmaf(y[0], y[0], y[1] * y[1]) + fmaf(y[2], y[2], y[3] * y[3]));
        const float factor = fast_rsqrt(squares + 1e-6F);
        element<uint2>(to.rows[warp_index() * kBandRows + row], lane ^ (row % 8 * 2)) = {
            pack_halves(y[0] * factor, y[1] * factor), pack_halves(y[2] * factor, y[3] * factor)};
    }
}

SI_DEVICE_FN void store_value_band(const float (&band)[kBandRows][4], ChunkValues& to) {
    SI_UNROLL
    for (uint32_t i = 0; i < 8; ++i) {
        Fragment fragment;
        SI_UNROLL
        for (uint32_t word = 0; word < 4; ++word) {
            const uint32_t row = i % 4 * 2 + word / 2 * 8, value = i / 4 * 2 + word % 2;
            fragment.words[word] = pack_halves(band[row][value], band[row + 1][value]);
        }
        store_fragment(to.bands[warp_index()][i / 4][i % 4][lane_index()], fragment);
    }
}

SI_KERNEL(delta_conv, DeltaChunkArgs, kChunkThreads, 4) {
    constexpr int32_t kPast = SI_CONV_TAPS - 1;
    let_next_kernel_start();
    const Span& span = args.header.pass->spans[0];
    const uint32_t chunk = block_index().y, warp = uniform_warp_index();
    const uint32_t part = lesser(block_index().x / args.key_heads, 2U),
                   head = block_index().x - part * args.key_heads;
    const uint32_t quad = block_index().x * kLanes + lane_index(),
                   window_quad = part * kLanes + lane_index();
    const auto rows = static_cast<int32_t>(span.rows),
               first_row = static_cast<int32_t>(chunk * kChunkRows + warp * kBandRows);
    const DeltaState& state = span.state[args.first_head + head];
    const auto from_mixed = [&](int32_t row) {
        return args.parts[0].at<const float4>(lesser(row, rows - 1)) + quad;
    };
    const auto from_either = [&](int32_t row) {
        return row >= 0 ? from_mixed(row)
                        : reinterpret_cast<const float4*>(state.window[kPast + row]) + window_quad;
    };
    float4 taps[4];
    SI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) taps[i] = element<float4>(args.conv, 4 * quad + i);
    wait_for_inputs(args.header);

    float inputs[kPast + kBandRows][4];
    SI_UNROLL
    for (int32_t i = 0; i < kPast + static_cast<int32_t>(kBandRows); ++i) {
        const int32_t row = first_row + i - kPast;
        const float4 four = load_result(i < kPast ? from_either(row) : from_mixed(row));
        inputs[i][0] = four.x;
        inputs[i][1] = four.y;
        inputs[i][2] = four.z;
        inputs[i][3] = four.w;
    }
    float band[kBandRows][4];
    SI_UNROLL
    for (uint32_t i = 0; i < 4 * kBandRows; ++i) {
        const uint32_t row = i / 4, channel = i % 4;
        const ConvWindow window{inputs[row][channel], inputs[row + 1][channel],
                                inputs[row + 2][channel]};
        band[row][channel] = window.activate(taps[channel], inputs[row + 3][channel]);
    }
    if (part == 2) {
        store_value_band(band, args.values[chunk * args.value_heads + head]);
    } else {
        ChunkKeys& keys = args.keys[chunk * args.key_heads + head];
        store_unit_band(band, part == 0 ? keys.queries : keys.keys);
    }

    if (chunk != 0 || warp >= kPast) return;
    // Every value head has its own copy of its key head's window.
    const float4 kept = load_result(from_either(rows - kPast + static_cast<int32_t>(warp)));
    for (uint32_t copy = head; copy < args.value_heads;
         copy += part == 2 ? args.value_heads : args.key_heads) {
        element<float4>(span.spare_state[args.first_head + copy].window[warp], window_quad) = kept;
    }
}

}  // namespace sparkinfer::gpu
