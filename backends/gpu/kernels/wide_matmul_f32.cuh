// Y^T = W X^T for F32 weights (routers and gates), at nearly their own precision: each side is
// split in two halves, and three of the four products are added.
//
// These matrices have few rows, so a block takes up to 4 strips and 32 vectors and deals the
// columns to its warps. Their sums are then added in order. Where that would leave processors idle,
// a block takes one strip, and each warp has four steps' loads in flight.
//
// The first run over the columns also finds each vector's largest magnitude. If a vector or the
// matrix needs a factor to fit F16, the block runs over them again with those factors.
#pragma once

#include "gpu/kernels/wide_matmul.cuh"

namespace sparkinfer::gpu {

// A pair of floats as halves, and what those lost.
struct SplitPair {
    uint32_t high, low;

    static SI_DEVICE_FN SplitPair of(float2 pair) {
        const uint32_t high = pack_halves(pair.x, pair.y);
        const float2 kept = unpack_halves(high);
        return {high, pack_halves(pair.x - kept.x, pair.y - kept.y)};
    }
};

constexpr uint32_t kPreciseGroups = kPreciseVectors / 8;

template <uint32_t kGroups>
SI_DEVICE_FN void add_precisely(float (&sums)[kGroups][4], const StepValues& weights,
                                const SplitPair* values, uint32_t count) {
    uint32_t high[4], low[4];
    SI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
        const SplitPair pair = SplitPair::of(weights[i]);
        high[i] = pair.high;
        low[i] = pair.low;
    }
    SI_UNROLL
    for (uint32_t group = 0; group < kGroups; ++group) {
        if (group * 8 >= count) break;
        const SplitPair near = values[2 * group], far = values[2 * group + 1];
        mma_f16(sums[group], low, near.high, far.high);
        mma_f16(sums[group], high, near.low, far.low);
        mma_f16(sums[group], high, near.high, far.high);
    }
}

// Sums a warp's share of the columns. Each pair of weights first passes prepare_weights(pair), and
// each pair of the lane's vector in a group prepare_values(group, pair).
template <uint32_t kStrips, class PrepareWeights, class PrepareValues>
SI_DEVICE_FN void add_own_columns(const WideMatmulArgs& args, const VectorRun& run,
                                  float (&sums)[kStrips][kPreciseGroups][4],
                                  const PrepareWeights& prepare_weights,
                                  const PrepareValues& prepare_values) {
    constexpr uint32_t kGroups = kPreciseGroups, kBatch = kPreciseStrips / kStrips;
    const Matrix& matrix = args.product.matrix;
    const uint32_t lane = lane_index(), first_strip = block_index().x * kStrips;
    const uint32_t strips = lesser(kStrips, matrix.strips - first_strip),
                   steps = matrix.columns / 16;
    uint32_t inputs[kGroups];
    SI_UNROLL
    for (uint32_t group = 0; group < kGroups; ++group) {
        inputs[group] = run.at(group * 8 + lane / 4) / args.pairs_per_input;
    }
    SI_UNROLL
    for (uint32_t i = 0; i < 4 * kStrips * kGroups; ++i)
        sums[i / 4 / kGroups][i / 4 % kGroups][i % 4] = 0;
    for (uint32_t first = warp_index(); first < steps; first += kBatch * kPreciseWarps) {
        StepValues weights[kBatch][kStrips];
        float2 values[kBatch][2 * kGroups];
        SI_UNROLL
        for (uint32_t place = 0; place < kBatch; ++place) {
            const uint32_t step =
                place == 0 ? first : lesser(first + place * kPreciseWarps, steps - 1);
            SI_UNROLL
            for (uint32_t i = 0; i < kStrips; ++i) {
                FormatF32::values(matrix.strip(first_strip + lesser(i, strips - 1), run.slab), lane,
                                  step, weights[place][i]);
            }
            SI_UNROLL
            for (uint32_t i = 0; i < 2 * kGroups; ++i) {
                values[place][i] = load_result(args.product.input.at<float2>(inputs[i / 2]) +
                                               step * 8 + i % 2 * 4 + lane % 4);
            }
        }
        SI_UNROLL
        for (uint32_t place = 0; place < kBatch; ++place) {
            if (first + place * kPreciseWarps >= steps) break;
            SplitPair split[2 * kGroups];
            SI_UNROLL
            for (uint32_t i = 0; i < 2 * kGroups; ++i) {
                split[i] = SplitPair::of(prepare_values(i / 2, values[place][i]));
            }
            SI_UNROLL
            for (uint32_t strip = 0; strip < kStrips; ++strip) {
                if (strip >= strips) break;
                SI_UNROLL
                for (float2& pair : weights[place][strip]) pair = prepare_weights(pair);
                add_precisely(sums[strip], weights[place][strip], split, run.count);
            }
        }
    }
}

template <uint32_t kStrips>
SI_DEVICE_FN void run_precise_matmul(const WideMatmulArgs& args) {
    constexpr uint32_t kGroups = kPreciseGroups, kAccumulators = kStrips * kGroups;
    static_assert(kPreciseVectors == kLanes);
    const Matrix& matrix = args.product.matrix;
    const uint32_t lane = lane_index(), warp = warp_index(),
                   first_strip = block_index().x * kStrips;
    const uint32_t strips = lesser(kStrips, matrix.strips - first_strip);
    if (args.map.tile_count == nullptr && block_index().y == 0 && warp < strips) {
        prefetch_to_l2(matrix.strip(first_strip + warp), matrix.strip_bytes());
    }
    const Turn turn(args.header, args.follows);
    const VectorRun run = vector_run(args, block_index().y, kPreciseVectors);
    if (run.count == 0) return;

    float sums[kStrips][kGroups][4], largest[kGroups] = {};
    add_own_columns(
        args, run, sums, [](float2 pair) { return pair; },
        [&](uint32_t group, float2 pair) {
            largest[group] = fmaxf(largest[group], fmaxf(fabsf(pair.x), fabsf(pair.y)));
            return pair;
        });
    SI_UNROLL
    for (uint32_t group = 0; group < kGroups; ++group) {
        shared_at<float>(0)[warp * kLanes + group * 8 + lane / 4] = lanes_max<4>(largest[group]);
    }
    sync_block();
    // Lane l has the factor of vector l.
    float vector_largest = 0;
    SI_UNROLL
    for (uint32_t from = 0; from < kPreciseWarps; ++from) {
        vector_largest = fmaxf(vector_largest, shared_at<float>(0)[from * kLanes + lane]);
    }
    const float vector_factor = power_of_two(half_shift(float_bits(vector_largest)));
    if (lanes_where(vector_factor != 1 || args.half_factor != 1) != 0) [[unlikely]] {
        float factors[kGroups];
        SI_UNROLL
        for (uint32_t group = 0; group < kGroups; ++group) {
            factors[group] = shuffle(vector_factor, group * 8 + lane / 4);
        }
        const auto times = [](float2 pair, float factor) -> float2 {
            return {pair.x * factor, pair.y * factor};
        };
        add_own_columns(
            args, run, sums, [&](float2 pair) { return times(pair, args.half_factor); },
            [&](uint32_t group, float2 pair) { return times(pair, factors[group]); });
        const float scale =
            inverse_power_of_two(vector_factor) * inverse_power_of_two(args.half_factor);
        SI_UNROLL
        for (uint32_t strip = 0; strip < kStrips; ++strip) scale_sums(sums[strip], {scale});
    }

    const auto part = [&](uint32_t of_warp, uint32_t index) -> float4& {
        return shared_at<float4>(
            kPreciseRangeBytes)[(of_warp * kAccumulators + index) * kLanes + lane];
    };
    SI_UNROLL
    for (uint32_t i = 0; i < kAccumulators; ++i) {
        const float(&four)[4] = sums[i / kGroups][i % kGroups];
        part(warp, i) = {four[0], four[1], four[2], four[3]};
    }
    sync_block();
    for (uint32_t i = warp; i < strips * kGroups; i += kPreciseWarps) {
        float4 total{};
        SI_UNROLL
        for (uint32_t from = 0; from < kPreciseWarps; ++from) total = total + part(from, i);
        store_accumulator(args, run, first_strip + i / kGroups, i % kGroups * 8,
                          {total.x, total.y, total.z, total.w}, [](uint32_t) { return 1.0F; });
    }
}

SI_KERNEL(wide_matmul_f32, WideMatmulArgs, (kPreciseWarps * kLanes), 2) {
    run_precise_matmul<kPreciseStrips>(args);
}
SI_KERNEL(short_matmul_f32, WideMatmulArgs, (kPreciseWarps * kLanes), 1) {
    run_precise_matmul<1>(args);
}

}  // namespace sparkinfer::gpu
