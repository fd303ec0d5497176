// Rewrites weights and vectors as panels, for a product that then has nothing to unpack.
//
// An 8-bit row is divided by its largest magnitude over 127, or over 448 for FP8, so a block reads
// it twice. For int8, each 64 columns are first multiplied by fixed signs and a Hadamard matrix
// over 8. That is orthogonal, so products stay the same, and it spreads the outliers that would set
// the scale. The signs keep it from gathering a block's common offset into one value.
//
// Both kernels hold 16 runs of 64 columns as matrix operands, and store each lane's share together.
// So they permute the columns alike.
#pragma once

#include "gpu/kernels/activations.cuh"
#include "gpu/kernels/formats.cuh"

namespace sparkinfer::gpu {

using RunFragments = uint32_t[4][4];
using RunValues = float[2][16];  // of runs g and g + 8

SI_DEVICE_FN void rotate_runs(const RunFragments& fragments, RunValues& values) {
    // Entry (k, n) is negative if k and n share an odd number of bits. Column k's sign is that of
    // the products of its bits 0 and 1, 2 and 3, and 4 and 5.
    const uint32_t g = lane_index() / 4, t = lane_index() % 4, shared_bits = g / 2 & t;
    const float even = shared_bits == 1 || shared_bits == 2 ? -0.125F : 0.125F;
    const uint32_t near = pack_halves(even, (g + t) % 2 != 0 ? -even : even);
    const auto negated = [](uint32_t pair, bool negate) {
        return negate ? pair ^ 0x80008000 : pair;
    };
    const uint32_t far = negated(near, t >= 2);
    SI_UNROLL
    for (uint32_t i = 0; i < 8; ++i) {
        float sums[4] = {};
        mma_f16(sums, fragments[i / 2], negated(near, i >= 6),
                negated(far, (i >= 6) != (i % 2 != 0)));
        SI_UNROLL
        for (uint32_t j = 0; j < 4; ++j) values[j / 2][2 * i + j % 2] = sums[j];
    }
    SI_UNROLL
    for (uint32_t distance = 4; distance < 16; distance *= 2) {
        SI_UNROLL
        for (uint32_t i = 0; i < 32; ++i) {
            if ((i & distance) != 0) continue;
            float &low = values[i / 16][i % 16], &high = values[i / 16][i % 16 + distance];
            const float difference = low - high;
            low += high;
            high = difference;
        }
    }
}

SI_DEVICE_FN void run_values(PanelType type, const RunFragments& fragments, RunValues& values) {
    if (type == PanelType::kInt8) return rotate_runs(fragments, values);
    SI_UNROLL
    for (uint32_t i = 0; i < 16; ++i) {
        const float2 pair = unpack_halves(fragments[i / 4][i % 4]);
        values[i % 2][i / 2 * 2] = pair.x;
        values[i % 2][i / 2 * 2 + 1] = pair.y;
    }
}

// A NaN is kept, and reaches the results through the scale.
SI_DEVICE_FN void include_magnitudes(PanelType type, const RunFragments& fragments,
                                     float (&largest)[2]) {
    RunValues values;
    run_values(type, fragments, values);
    SI_UNROLL
    for (uint32_t i = 0; i < 32; ++i) {
        largest[i % 2] = max_or_nan(largest[i % 2], fabsf(values[i % 2][i / 2]));
    }
}

SI_DEVICE_FN BlockScale panel_scale(PanelType type, float magnitude) {
    const float top = type == PanelType::kInt8 ? 127 : 448;
    return {magnitude / top, magnitude > 0 ? top / magnitude : 0};
}

SI_DEVICE_FN uint32_t four_codes(PanelType type, const float* four, float inverse) {
    if (type == PanelType::kFp8) {
        return pack_fp8(four[0] * inverse, four[1] * inverse) |
               pack_fp8(four[2] * inverse, four[3] * inverse) << 16;
    }
    const auto code = [&](uint32_t i) { return float_bits(fmaf(four[i], inverse, kRounder)); };
    return pick_bytes(pick_bytes(code(0), code(1), 0x40), pick_bytes(code(2), code(3), 0x40),
                      0x5410);
}

// Where one of a lane's two runs goes.
struct RunPlace {
    uint32_t panel, row, run;
    float inverse;
};

SI_DEVICE_FN void store_runs(const Panels& panels, const RunFragments& fragments,
                             const RunPlace (&places)[2]) {
    const auto store = [&](const RunPlace& place, uint32_t half_step, uint4 piece) {
        if (half_step / 2 >= panels.steps) return;
        element<uint4>(panels.step(place.panel, half_step / 2) + place.row * kPanelRowBytes,
                       (half_step % 2 * 4 + lane_index() % 4) ^ place.row % 8) = piece;
    };
    if (panels.type == PanelType::kF16) {
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            const uint32_t half = i / 2, first = i % 2 * 2;
            store(places[half], 2 * places[half].run + i % 2,
                  {fragments[first][half], fragments[first][2 + half], fragments[first + 1][half],
                   fragments[first + 1][2 + half]});
        }
        return;
    }
    RunValues values;
    run_values(panels.type, fragments, values);
    SI_UNROLL
    for (uint32_t half = 0; half < 2; ++half) {
        const auto word = [&](uint32_t i) {
            return four_codes(panels.type, values[half] + 4 * i, places[half].inverse);
        };
        store(places[half], places[half].run, {word(0), word(1), word(2), word(3)});
    }
}

// Where this lane's row g of a block's strip goes; row g + 8 goes 4 further. Rows are reordered so
// that a lane of the product ends with four neighbouring outputs. The grid is strips by sides.
struct StripPlace {
    uint32_t panel, row;
};

SI_DEVICE_FN StripPlace strip_place() {
    const uint32_t strip = block_index().x, g = lane_index() / 4;
    return {strip / kPanelWarps * grid_size().y + block_index().y,
            strip % kPanelWarps * kStripRows + g / 2 % 2 * 8 + g / 4 * 2 + g % 2};
}

// Scales keep the rows' own order.
SI_DEVICE_FN void store_strip_scales(const Panels& panels, float top, float bottom) {
    if (thread_index() >= kLanes || thread_index() % 4 != 0) return;
    const StripPlace place = strip_place();
    float* scales = panels.scales + place.panel * kPanelRows + place.row / kStripRows * kStripRows;
    scales[thread_index() / 4] = top;
    scales[thread_index() / 4 + 8] = bottom;
}

// A block takes a strip, and deals its columns to the warps.
SI_KERNEL(expand_weights, ExpandArgs, (kExpandWarps * kLanes), 4) {
    const uint32_t lane = lane_index(), warp = uniform_warp_index(), strip = block_index().x;
    const Matrix& matrix = args.sides[block_index().y];
    const float half_factor = args.half_factors[block_index().y];
    const PanelType type = args.panels.type;
    const uint8_t* tiles = matrix.strip(strip);
    for (uint32_t tile = warp; tile < matrix.strip_tiles; tile += kExpandWarps) {
        prefetch_to_l2(tiles + tile * matrix.tile_bytes, matrix.tile_bytes);
    }
    const auto for_each_run = [&](const auto& visit) {
        const uint32_t runs = round_up(matrix.columns, kPanelColumnMultiple) / kPairColumns;
        SI_NO_UNROLL
        for (uint32_t run = warp; run < runs; run += kExpandWarps) {
            RunFragments fragments = {};
            widen_run(matrix, tiles, run, half_factor, fragments);
            visit(run, fragments);
        }
    };

    BlockScale scales[2] = {};
    if (type != PanelType::kF16) {
        float largest[2] = {};
        for_each_run([&](uint32_t, const RunFragments& fragments) {
            include_magnitudes(type, fragments, largest);
        });
        shared_at<float2>(0)[thread_index()] = {largest[0], largest[1]};
        sync_block();
        for (uint32_t i = 0; i < 4 * kExpandWarps; ++i) {
            const float2 other = shared_at<float2>(0)[i / 4 * kLanes + lane / 4 * 4 + i % 4];
            largest[0] = max_or_nan(largest[0], other.x);
            largest[1] = max_or_nan(largest[1], other.y);
        }
        scales[0] = panel_scale(type, largest[0]);
        scales[1] = panel_scale(type, largest[1]);
    }

    const Turn turn(args.header, args.follows);
    const StripPlace place = strip_place();
    const float undone = inverse_power_of_two(half_factor);
    store_strip_scales(args.panels, scales[0].scale * undone, scales[1].scale * undone);
    for_each_run([&](uint32_t run, const RunFragments& fragments) {
        store_runs(args.panels, fragments,
                   {{place.panel, place.row, run, scales[0].inverse},
                    {place.panel, place.row + 4, run, scales[1].inverse}});
    });
}

// The largest of a packing block's magnitudes, or a NaN. It synchronises the block.
SI_DEVICE_FN float pack_block_magnitude(float magnitude) {
    return bits_float(BlockTeam::max(magnitude_bits(magnitude)));
}

// A block takes a vector, which its warps keep in shared memory, kPackColumns at a time each.
SI_KERNEL(pack_vectors, PackArgs, (kPackWarps * kLanes), 8) {
    constexpr uint32_t kPieces = kPackColumns / 8;
    const Turn turn(args.header, args.follows);
    const uint32_t lane = lane_index(), vector = block_index().x,
                   pieces = round_up(args.input.width, kPanelColumnMultiple) / 8;
    const PanelType type = args.panels.type;
    const auto kept = [](uint32_t piece) {
        return shared_at<uint4>(kPackHeaderBytes) + (piece ^ piece / 8 % 8);
    };
    for (uint32_t first = warp_index() * kPieces; first < pieces; first += kPackWarps * kPieces) {
        for (uint32_t piece = first + lane; piece < first + kPieces; piece += kLanes) {
            if (piece < pieces) {
                copy_16_async(kept(piece), args.input.at<uint4>(vector) + piece);
            } else {
                *kept(piece) = {};
            }
        }
    }
    const float input_scale = load_result(scale_of(args.input, vector));
    wait_for_copies();
    sync_warp();
    const auto for_each_part = [&](const auto& visit) {
        for (uint32_t first = warp_index() * kPieces; first < pieces;
             first += kPackWarps * kPieces) {
            RunFragments fragments;
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                load_matrices(fragments[i], kept(first + lane % 16 * 8 + 2 * i + lane / 16));
            }
            visit(first / 8 + lane / 4, fragments);
        }
    };

    BlockScale scale{1, 1};
    if (type != PanelType::kF16) {
        float largest[2] = {};
        for_each_part([&](uint32_t, const RunFragments& fragments) {
            include_magnitudes(type, fragments, largest);
        });
        scale = panel_scale(type, pack_block_magnitude(max_or_nan(largest[0], largest[1])));
    }
    if (thread_index() == 0) args.panels.scales[vector] = scale.scale * input_scale;
    const uint32_t panel = vector / kPanelRows, row = vector % kPanelRows;
    for_each_part([&](uint32_t run, const RunFragments& fragments) {
        store_runs(args.panels, fragments,
                   {{panel, row, run, scale.inverse}, {panel, row, run + 8, scale.inverse}});
    });
}

}  // namespace sparkinfer::gpu
