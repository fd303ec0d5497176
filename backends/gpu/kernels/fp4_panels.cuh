// Rewrites FP4 weights as panels with their own codes and scales, and rounds vectors to match.
//
// A vector is first divided by the power of two that brings its largest magnitude within 6 * 448.
// A block's scale is then its largest magnitude over 6: rounded up to a power of two for each 32
// values of MXFP4, and to the nearest E4M3 for each 16 of NVFP4.
//
// Each 16 columns of a row are 8 bytes, in the order of a tile's lanes.
#pragma once

#include "gpu/kernels/panels.cuh"

namespace sparkinfer::gpu {

SI_DEVICE_FN void store_fp4_group(uint8_t* step, uint32_t row, uint32_t group, uint2 codes) {
    element<uint2>(step + row * kPanelRowBytes, (group / 2 ^ row % 8) * 2 + group % 2) = codes;
}

// A block takes a strip, and deals its tiles to the warps.
SI_KERNEL(expand_fp4, ExpandArgs, (kExpandWarps * kLanes), 4) {
    using Codes = FormatMXFP4::Codes;
    const Turn turn(args.header, args.follows);
    const Matrix& matrix = args.sides[block_index().y];
    const uint8_t* tiles = matrix.strip(block_index().x);
    const bool nvfp4 = args.panels.type == PanelType::kNvfp4;
    const float factor = nvfp4 ? FormatNVFP4::factor(tiles + Codes::kBytes) : 1;
    store_strip_scales(args.panels, factor, factor);

    const StripPlace place = strip_place();
    const uint32_t lane = lane_index(), g = lane / 4, t = lane % 4;
    for (uint32_t index = uniform_warp_index(); index < matrix.strip_tiles; index += kExpandWarps) {
        const uint8_t* tile = tiles + index * matrix.tile_bytes;
        uint8_t* step = args.panels.fp4_step(place.panel, index);
        SI_UNROLL
        for (uint32_t run = 0; run < kFp4Runs; ++run) {
            const uint4 nibbles = Codes::nibbles(tile, lane, run);
            uint32_t words[4] = {nibbles.x, nibbles.y, nibbles.z, nibbles.w};
            transpose_quad(words);
            SI_UNROLL
            for (uint32_t half = 0; half < 2; ++half) {
                const uint32_t selector = half == 0 ? 0x5410 : 0x7632;
                store_fp4_group(step, place.row + 4 * half, 4 * run + t,
                                {pick_bytes(words[0], words[1], selector),
                                 pick_bytes(words[2], words[3], selector)});
            }
        }
        uint2 scales;
        if (nvfp4) {
            scales = FormatNVFP4::scale_bytes(tile + Codes::kBytes, g, t);
        } else {
            const uint32_t bytes = FormatMXFP4::scale_bytes(tile + Codes::kBytes, g, t);
            scales = {bytes & 0xffff, bytes >> 16};
        }
        element<uint32_t>(step + fp4_scale_offset(place.row, t), 0) = scales.x;
        element<uint32_t>(step + fp4_scale_offset(place.row + 4, t), 0) = scales.y;
    }
}

// The least power of two that is not below the value, nor so small that its inverse overflows.
SI_DEVICE_FN float power_of_two_above(float value) {
    return bits_float((float_bits(fmaxf(value, 0x1p-60F)) + 0x7fffff) & 0x7f800000);
}

// To nearest even, saturating. E2M1 has steps of 0.5 up to 2, of 1 up to 4, and then of 2.
SI_DEVICE_FN uint32_t e2m1_code(float value) {
    const float magnitude = fminf(fabsf(value), 6);
    const float index = magnitude < 2   ? 2 * magnitude
                        : magnitude < 4 ? magnitude + 2
                                        : magnitude / 2 + 4;
    return round_to_int(index) | float_bits(value) >> 31 << 3;
}

// 16 values of an F16 vector, or zeros past its end.
struct HalfGroup {
    float2 pairs[8];
    float magnitude;  // the largest, or a NaN
};

SI_DEVICE_FN HalfGroup load_half_group(const Vectors& from, uint32_t vector, uint32_t group) {
    HalfGroup result{};
    if (16 * group >= from.width) return result;
    const uint4 first = load_result(from.at<uint4>(vector) + 2 * group),
                second = load_result(from.at<uint4>(vector) + 2 * group + 1);
    const uint32_t words[8] = {first.x,  first.y,  first.z,  first.w,
                               second.x, second.y, second.z, second.w};
    SI_UNROLL
    for (uint32_t i = 0; i < 8; ++i) {
        const float2 pair = result.pairs[i] = unpack_halves(words[i]);
        result.magnitude = max_or_nan(result.magnitude, max_or_nan(fabsf(pair.x), fabsf(pair.y)));
    }
    return result;
}

// A block takes a vector, and a thread 16 of its columns at a time. A NaN reaches the results
// through the vector's scale.
SI_KERNEL(pack_fp4, PackArgs, (kPackWarps * kLanes), 8) {
    constexpr uint32_t kThreads = kPackWarps * kLanes, kStepGroups = kTileColumns / 16;
    const Turn turn(args.header, args.follows);
    const uint32_t vector = block_index().x, groups = args.panels.steps * kStepGroups;
    float largest = 0;
    for (uint32_t group = thread_index(); group < groups; group += kThreads) {
        largest = max_or_nan(largest, load_half_group(args.input, vector, group).magnitude);
    }
    largest = pack_block_magnitude(largest);
    const float vector_scale = power_of_two_above(largest / (6 * 448)), inverse = 1 / vector_scale;
    if (thread_index() == 0) {
        args.panels.scales[vector] =
            largest < INFINITY ? vector_scale * load_result(scale_of(args.input, vector)) : NAN;
    }

    const bool nvfp4 = args.panels.type == PanelType::kNvfp4;
    for (uint32_t group = thread_index(); group < round_up(groups, kLanes); group += kThreads) {
        const HalfGroup values = load_half_group(args.input, vector, group);
        const float wanted = values.magnitude * inverse / 6,
                    shared = power_of_two_above(fmaxf(wanted, shuffle_xor(wanted, 1)));
        if (group >= groups) continue;
        const uint32_t byte = nvfp4 ? pack_fp8(wanted, 0) : float_bits(shared) >> 23;
        const float scale = nvfp4 ? unpack_halves(fp8_as_halves(byte)).x : shared,
                    factor = scale > 0 ? inverse / scale : 0;
        const auto quarter = [&](uint32_t t) {
            const float2 near = values.pairs[t], far = values.pairs[4 + t];
            return e2m1_code(near.x * factor) | e2m1_code(far.x * factor) << 4 |
                   e2m1_code(near.y * factor) << 8 | e2m1_code(far.y * factor) << 12;
        };
        uint8_t* step = args.panels.fp4_step(vector / kPanelRows, group / kStepGroups);
        const uint32_t row = vector % kPanelRows, local = group % kStepGroups;
        store_fp4_group(step, row, local,
                        {quarter(0) | quarter(1) << 16, quarter(2) | quarter(3) << 16});
        if (nvfp4 || local % 2 == 0) {
            step[fp4_scale_offset(row, local / 4) + local % 4 / (nvfp4 ? 1 : 2)] =
                static_cast<uint8_t>(byte);
        }
    }
}

}  // namespace sparkinfer::gpu
