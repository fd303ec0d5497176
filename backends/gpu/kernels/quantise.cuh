// The quantise op: F32 vectors become Q8 or F16, rotated first if MQ4V2 weights will read them.
// One thread per octet; the grid is vectors by runs of octets.
#pragma once

#include "common/rotation.h"
#include "gpu/kernels/activations.cuh"

namespace sparkinfer::gpu {

// A warp rotates 256 values, with the arithmetic of rotation::rotate. From the lowest, the bits of
// a value's index are: one of its pair, two of the lane, two of the octet, and three more of the
// lane.
SI_DEVICE_FN void rotate_octets(Octet& octet) {
    const uint32_t lane = lane_index(), first = 2 * first_pair(lane);
    float values[8];
    SI_UNROLL
    for (uint32_t i = 0; i < 8; ++i) {
        values[i] = (i % 2 == 0 ? octet.pairs[i / 2].x : octet.pairs[i / 2].y) *
                    rotation::sign(rotation::kBefore, first + i / 2 * 8 + i % 2);
    }
    const auto within_lane = [&](uint32_t distance) {
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            if ((i & distance) != 0) continue;
            const float difference = values[i] - values[i + distance];
            values[i] += values[i + distance];
            values[i + distance] = difference;
        }
    };
    const auto across_lanes = [&](uint32_t distance) {
        SI_UNROLL
        for (float& value : values) {
            value = shuffle_xor(value, distance) + ((lane & distance) != 0 ? -value : value);
        }
    };
    within_lane(1);
    across_lanes(1);
    across_lanes(2);
    within_lane(2);
    within_lane(4);
    across_lanes(4);
    across_lanes(8);
    across_lanes(16);
    SI_UNROLL
    for (uint32_t i = 0; i < 8; ++i) {
        (i % 2 == 0 ? octet.pairs[i / 2].x : octet.pairs[i / 2].y) =
            values[i] *
            (rotation::sign(rotation::kAfter, first + i / 2 * 8 + i % 2) * rotation::kNormaliser);
    }
}

SI_KERNEL(quantise, QuantiseArgs, kElementThreads, 1) {
    let_next_kernel_start();
    const uint32_t vector = block_index().x, width = args.input.width;
    const uint32_t octet = block_index().y * kElementThreads + thread_index();
    const bool divides = args.rotates != 0 && args.divisors != nullptr;
    const Octet divisors = divides ? load_octet(args.divisors, width, octet) : Octet{};
    wait_for_inputs(args.header);
    if ((octet - lane_index()) * 8 >= width) return;
    Octet values = load_octet(args.input.at<float>(vector), width, octet);
    SI_UNROLL
    for (uint32_t i = 0; i < 4 && divides; ++i) {
        values.pairs[i] = {values.pairs[i].x / divisors.pairs[i].x,
                           values.pairs[i].y / divisors.pairs[i].y};
    }
    if (args.rotates != 0) rotate_octets(values);
    if (args.output.kind != SI_VALUE_F16) return store_octet(args.output, vector, octet, values);
    SI_UNROLL
    for (uint32_t i = 0; i < 4 && octet * 8 < width; ++i) {
        store_halves(args.output, vector, first_pair(octet) + 4 * i, values.pairs[i]);
    }
}

}  // namespace sparkinfer::gpu
