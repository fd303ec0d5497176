// One row's routed experts on gfx950, from MXFP4 weights and MXFP8 activations:
//     hidden[slot] = act(gate mx(x), up mx(x))
//     output = sum of weight * (down mx(hidden[slot]))
//
// In the first kernel a block of 14 waves makes 32 hidden values of one slot. It deals the tiles to
// its waves, which round their share of x, and routes for itself. In the second a block makes a
// strip of outputs, a wave for each slot, and adds them in slot order. It reads no padding: 384
// columns are three steps.
#define SI_FAMILY scaled_experts

#include "common/mxfp8.h"
#include "gpu/kernels/activations.cuh"
#include "gpu/kernels/routing.cuh"
#include "hip/scaled_product.cuh"

namespace sparkinfer::gpu {

// By a warp, of which lane l has octet l.
SI_DEVICE_FN void round_input(const Octet& octet, ScaledTile& tile) {
    const float2(&pairs)[4] = octet.pairs;
    const float values[8] = {pairs[0].x, pairs[1].x, pairs[0].y, pairs[1].y,
                             pairs[2].x, pairs[3].x, pairs[2].y, pairs[3].y};
    float largest = 0;
    SI_UNROLL
    for (const float value : values) largest = fmaxf(largest, fabsf(value));
    const uint32_t exponent = mxfp8::input_exponent(lanes_max<4>(largest));
    uint32_t words[2] = {};
    SI_UNROLL
    for (uint32_t i = 0; i < 8; ++i) {
        words[i / 4] |= uint32_t{mxfp8::to_e4m3(values[i] * mxfp8::inverse_scale(exponent))}
                        << (i % 4 * 8);
    }
    element<uint2>(tile.codes, lane_index()) = {words[0], words[1]};
    if (lane_index() % 4 == 0) tile.exponents[lane_index() / 4] = static_cast<uint8_t>(exponent);
    sync_warp();
}

// By a warp, a value to a lane.
SI_DEVICE_FN void round_hidden(float value, ScaledTile& tile, uint32_t block) {
    const uint32_t k = lane_index(), exponent = mxfp8::activation_exponent(lanes_max(fabsf(value)));
    tile.codes[block * kBlock + code_place(k)] =
        mxfp8::to_e4m3(value * mxfp8::inverse_scale(exponent));
    if (k == 0) tile.exponents[block] = static_cast<uint8_t>(exponent);
}

SI_KERNEL(scaled_expert_up, ScaledExpertArgs, (kScaledUpWarps * kLanes), 1) {
    ScaledUpShared& shared = *shared_at<ScaledUpShared>(0);
    const uint32_t warp = uniform_warp_index(), block = block_index().x, slot = block_index().y;
    ScaledTile* hidden = args.hidden + slot * args.down.strip_tiles;
    const auto load_input = [&](uint32_t tile) {
        return load_octet(args.input.at<float>(args.row), args.input.width,
                          tile * kLanes + lane_index());
    };
    wait_for_inputs(args.header);
    round_input(load_input(warp), shared.inputs[warp]);
    choose_experts<kScaledUpWarps * kLanes>(args.routing, args.row, shared.routing);
    const uint32_t expert = shuffle_bits(shared.routing.routes[slot].expert, 0);

    float sums[4][4] = {};  // the gate's two strips, then up's
    SI_NO_UNROLL
    for (uint32_t tile = warp; tile < args.gate.strip_tiles; tile += kScaledUpWarps) {
        if (tile != warp) round_input(load_input(tile), shared.inputs[warp]);
        amd::PerLane<ScaledWeights> weights[8];
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            const Matrix& side = i < 4 ? args.gate : args.up;
            weights[i] =
                load_scaled_weights(side.strip(2 * block + i / 2 % 2, expert), 2 * tile + i % 2);
        }
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i)
            add_scaled_step(weights[i], shared.inputs[warp], i % 2, sums[i / 2]);
        sync_warp();
    }
    SI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
        store_scaled_sums(shared.partials[warp][i / 2] + i % 2 * kStripRows, sums[i]);
    }
    sync_block();

    if (warp == 1 && block == 0) {
        weigh_routes(args.routing, args.row, shared.routing);
        if (lane_index() == slot) hidden->route = shared.routing.routes[slot];
    }
    if (warp != 0) return;
    float gate = 0, up = 0;
    SI_UNROLL
    for (const auto& partials : shared.partials) {
        gate += partials[0][lane_index()];
        up += partials[1][lane_index()];
    }
    round_hidden(activate(args.activation, gate, up), hidden[block / 8], block % 8);
}

SI_KERNEL(scaled_expert_down, ScaledExpertArgs, (kMaxSlots * kLanes), 1) {
    constexpr uint32_t kBatch = 3;
    ScaledDownShared& shared = *shared_at<ScaledDownShared>(0);
    const uint32_t slot = uniform_warp_index(), slots = args.routing.routes.width,
                   steps = args.down.columns / kStepColumns;
    wait_for_inputs(args.header);
    if (slot < slots) {
        const ScaledTile* hidden = args.hidden + slot * args.down.strip_tiles;
        const Route route = load_route(&hidden->route);
        const uint8_t* strip = args.down.strip(block_index().x, shuffle_bits(route.expert, 0));
        float sums[4] = {};
        SI_NO_UNROLL
        for (uint32_t first = 0; first < steps; first += kBatch) {
            amd::PerLane<ScaledWeights> weights[kBatch];
            SI_UNROLL
            for (uint32_t i = 0; i < kBatch; ++i) {
                weights[i] = load_scaled_weights(strip, lesser(first + i, steps - 1));
            }
            SI_UNROLL
            for (uint32_t i = 0; i < kBatch; ++i) {
                const uint32_t step = first + i;
                if (step < steps) add_scaled_step(weights[i], hidden[step / 2], step, sums);
            }
        }
        store_scaled_sums(shared.partials[slot], sums);
        if (lane_index() == 0) shared.weights[slot] = route.weight;
    }
    sync_block();

    const uint32_t column = block_index().x * kStripRows + thread_index();
    if (thread_index() >= kStripRows || column >= args.down.rows) return;
    float sum = 0;
    for (uint32_t i = 0; i < slots; ++i) {
        sum = fmaf(shared.weights[i], shared.partials[i][thread_index()], sum);
    }
    args.output.at<float>(args.row)[column] = sum;
}

}  // namespace sparkinfer::gpu
