// The chunked delta rule's second kernel: all of a chunk's work that needs no state.
//
// With G the running sum of log decays, b the strengths and D[t][s] = exp(G[t] - G[s]) for s <= t:
//     N[t][s] = -b[t] D[t][s] (k[t] . k[s]) for s < t      update = (I - N)^-1 diag(b)
//     read[t][s] = D[t][s] (q[t] . k[s])       decay_from_start = exp(G)       decay_to_end = D[63]
// Keys are often nearly parallel, so the inverse comes from substitution in about F32's precision,
// never from powers of N, and is rounded only at the end.
//
// The grid is value heads by chunks. A warp takes a band of each matrix's rows.
#pragma once

#include "gpu/kernels/delta_chunk_squares.cuh"
#include "gpu/kernels/delta_step.cuh"

namespace sparkinfer::gpu {

// One warp, with two rows to a lane. Logarithms are to base 2.
SI_DEVICE_FN void sum_log_decays(const DeltaChunkArgs& args, uint32_t rows, float rate, float bias,
                                 DeltaSolveShared& shared, ChunkWeights& weights) {
    // A row that forgets all must not swamp the sums, whose differences later rows need.
    constexpr float kLeastLog = -40;
    const uint32_t lane = lane_index(), head = block_index().x,
                   first_row = block_index().y * kChunkRows + 2 * lane;
    float alphas[2], betas[2], logs[2];
    SI_UNROLL
    for (uint32_t i = 0; i < 2; ++i) {
        alphas[i] = load_result(args.alpha.at<float>(lesser(first_row + i, rows - 1)) + head);
        betas[i] = load_result(args.beta.at<float>(lesser(first_row + i, rows - 1)) + head);
    }
    SI_UNROLL
    for (uint32_t i = 0; i < 2; ++i) {
        const bool real = first_row + i < rows;
        const float log = real ? kLog2E * rate * softplus(alphas[i] + bias) : 0;
        logs[i] = log < kLeastLog ? kLeastLog : log;
        shared.strength[2 * lane + i] = real ? sigmoid(betas[i]) : 0;
    }
    float odd = logs[0] + logs[1];
    SI_UNROLL
    for (uint32_t distance = 1; distance < kLanes; distance *= 2) {
        const float earlier = shuffle(odd, (lane - distance) % kLanes);
        odd += lane >= distance ? earlier : 0;
    }
    const float even = odd - logs[1], last = shuffle(odd, kLanes - 1);
    element<float2>(shared.log_decay, lane) = {even, odd};
    element<float2>(weights.decay_from_start, lane) = {fast_exp2(even), fast_exp2(odd)};
    element<float2>(weights.decay_to_end, lane) = {fast_exp2(last - even), fast_exp2(last - odd)};
}

// Writes a band of `read`, and of N to shared.system.
SI_DEVICE_FN void weigh_overlaps(uint32_t band, DeltaSolveShared& shared, ChunkWeights& weights) {
    Fragment queries[kDeltaSteps], keys[kDeltaSteps];
    SI_UNROLL
    for (uint32_t step = 0; step < kDeltaSteps; ++step) {
        queries[step] = load_left(shared.vectors.queries, band, step);
        keys[step] = load_left(shared.vectors.keys, band, step);
    }
    SI_NO_UNROLL
    for (uint32_t earlier = 0; earlier <= band; ++earlier) {
        Square read{}, overlap{};
        SI_UNROLL
        for (uint32_t step = 0; step < kDeltaSteps; ++step) {
            const RightFragment earlier_keys = load_right(shared.vectors.keys, earlier, step);
            read.add_product(queries[step], earlier_keys);
            overlap.add_product(keys[step], earlier_keys);
        }
        SI_UNROLL
        for (uint32_t pair = 0; pair < 4; ++pair) {
            const uint32_t row = band * kBandRows + Square::row(pair),
                           column = earlier * kBandRows + Square::column(pair);
            const float log = shared.log_decay[row], strength = shared.strength[row];
            const float2 logs = element<float2>(shared.log_decay, column / 2);
            const float2 decay = {fast_exp2(column <= row ? log - logs.x : -INFINITY),
                                  fast_exp2(column < row ? log - logs.y : -INFINITY)};
            read.set(pair, {read.get(pair).x * decay.x, read.get(pair).y * decay.y});
            // This also fills N's diagonal, which nothing uses.
            element<float2>(shared.system[row], column / 2) = {
                -strength * decay.x * overlap.get(pair).x,
                -strength * decay.y * overlap.get(pair).y};
        }
        store_fragment(weights.read[lower_square(band, earlier)][lane_index()],
                       as_right(read.halves()));
    }
}

// Replaces a diagonal square of N with that of (I - N)^-1. A lane takes a column.
SI_DEVICE_FN void invert_diagonal_square(uint32_t band, DeltaSolveShared& shared) {
    const uint32_t first = band * kBandRows;
    float column[kBandRows];
    sync_warp();
    SI_UNROLL
    for (uint32_t row = 0; row < kBandRows; ++row) {
        float sum = row == lane_index() ? 1 : 0;
        SI_UNROLL
        for (uint32_t quad = 0; quad < kBandRows / 4; ++quad) {
            if (4 * quad >= row) continue;
            const float4 four = element<float4>(shared.system[first + row] + first, quad);
            const float factors[4] = {four.x, four.y, four.z, four.w};
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                if (4 * quad + i < row) sum = fmaf(factors[i], column[4 * quad + i], sum);
            }
        }
        column[row] = sum;
    }
    sync_warp();
    if (lane_index() < kBandRows) {
        SI_UNROLL
        for (uint32_t row = 0; row < kBandRows; ++row) {
            shared.system[first + row][first + lane_index()] = column[row];
        }
    }
}

// A square as the sum of two in F16.
struct SplitSquare {
    Fragment high, low;

    static SI_DEVICE_FN SplitSquare of(const Square& square) {
        const Fragment high = square.halves();
        Square rest;
        SI_UNROLL
        for (uint32_t pair = 0; pair < 4; ++pair) {
            const float2 rounded = unpack_halves(high.words[pair]);
            rest.set(pair, {square.get(pair).x - rounded.x, square.get(pair).y - rounded.y});
        }
        return {high, rest.halves()};
    }
};

// Adds `left` times a square of shared.system.
SI_DEVICE_FN void add_system_product(Square& sum, const SplitSquare& left,
                                     const DeltaSolveShared& shared, uint32_t band,
                                     uint32_t earlier) {
    Square transposed;
    SI_UNROLL
    for (uint32_t pair = 0; pair < 4; ++pair) {
        const uint32_t row = band * kBandRows + Square::column(pair),
                       column = earlier * kBandRows + Square::row(pair);
        transposed.set(pair, {shared.system[row][column], shared.system[row + 1][column]});
    }
    const SplitSquare right = SplitSquare::of(transposed);
    sum.add_product(left.low, as_right(right.high));
    sum.add_product(left.high, as_right(right.low));
    sum.add_product(left.high, as_right(right.high));
}

// Writes a band of `update`, solving X = I + X N from the diagonal leftwards.
SI_DEVICE_FN void substitute_band(uint32_t band, const DeltaSolveShared& shared,
                                  ChunkWeights& weights) {
    Square known[kChunkBands] = {};  // by distance from the diagonal
    SI_UNROLL
    for (uint32_t distance = 0; distance < kChunkBands; ++distance) {
        if (distance > band) break;
        const uint32_t earlier = band - distance, first = earlier * kBandRows;
        Square inverse{};
        if (distance == 0) {
            SI_UNROLL
            for (uint32_t pair = 0; pair < 4; ++pair) {
                inverse.set(pair, element<float2>(shared.system[first + Square::row(pair)] + first +
                                                      Square::column(pair),
                                                  0));
            }
        } else {
            add_system_product(inverse, SplitSquare::of(known[distance]), shared, earlier, earlier);
        }
        store_fragment(weights.update[lower_square(band, earlier)][lane_index()],
                       as_right(inverse.times_columns(shared.strength + first).halves()));
        const SplitSquare split = SplitSquare::of(inverse);
        SI_UNROLL
        for (uint32_t further = 1; further < kChunkBands; ++further) {
            if (further > distance && further <= band) {
                add_system_product(known[further], split, shared, earlier, band - further);
            }
        }
    }
}

SI_KERNEL(delta_solve, DeltaChunkArgs, kChunkThreads, 4) {
    let_next_kernel_start();
    DeltaSolveShared& shared = *shared_at<DeltaSolveShared>(0);
    const uint32_t head = block_index().x, chunk = block_index().y, band = uniform_warp_index();
    const uint32_t rows = args.header.pass->spans[0].rows;
    const float rate = args.decay_rate[head], bias = args.decay_bias[head];
    const ChunkKeys* vectors = args.keys + chunk * args.key_heads + head % args.key_heads;
    ChunkWeights& weights = args.weights[chunk * args.value_heads + head];
    if (thread_index() == 0) init_fetch(&shared.barrier);
    sync_block();
    wait_for_inputs(args.header);

    fetch_for_block(band == 0, &shared.barrier, &shared.vectors, vectors, sizeof(ChunkKeys));
    if (band == 1) sum_log_decays(args, rows, rate, bias, shared, weights);
    sync_block();
    wait_for_fetch(&shared.barrier, 0);
    weigh_overlaps(band, shared, weights);
    invert_diagonal_square(band, shared);
    sync_block();
    substitute_band(band, shared, weights);
}

}  // namespace sparkinfer::gpu
