// The chunked delta rule's third kernel carries the state S from chunk to chunk. With a column for
// each of a chunk's rows in Q, K, V, U and O, and the matrices of delta_chunk_solve.cuh:
//     U = (V - S K diag(decay_from_start)) update^T
//     O = S Q diag(decay_from_start) + U read^T
//     S' = decay_from_start[63] S + U diag(decay_to_end) K^T
//
// The grid is kScanBlocks by value heads. A warp holds 16 values by all keys of S in F32. Each of
// its results is the left operand of the next product, so warps share only what the block fetches.
#pragma once

#include "gpu/kernels/delta_chunk_squares.cuh"

namespace sparkinfer::gpu {

// Gives U and O for the warp's values.
SI_DEVICE_FN void read_chunk(const Square (&state)[kDeltaSteps], const ChunkKeys& vectors,
                             const ChunkWeights& weights, const Fragment (&values)[kChunkBands],
                             Square (&updates)[kChunkBands], Square (&read)[kChunkBands]) {
    Square recalled[kChunkBands] = {};
    SI_UNROLL
    for (uint32_t step = 0; step < kDeltaSteps; ++step) {
        const Fragment rounded = state[step].halves();
        SI_UNROLL
        for (uint32_t band = 0; band < kChunkBands; ++band) {
            recalled[band].add_product(rounded, load_right(vectors.keys, band, step));
            read[band].add_product(rounded, load_right(vectors.queries, band, step));
        }
    }
    const auto add_to_later_bands = [](Square(&sums)[kChunkBands], const Fragment& left,
                                       const RightFragment(&lower)[kLowerSquares][kLanes],
                                       uint32_t band) {
        SI_UNROLL
        for (uint32_t later = 0; later < kChunkBands; ++later) {
            if (later < band) continue;
            const uint4 words = element<uint4>(lower[lower_square(later, band)], lane_index());
            sums[later].add_product(left, {{words.x, words.y, words.z, words.w}});
        }
    };
    SI_UNROLL
    for (uint32_t band = 0; band < kChunkBands; ++band) {
        const float* decays = weights.decay_from_start + band * kBandRows;
        Square missed;
        SI_UNROLL
        for (uint32_t pair = 0; pair < 4; ++pair) {
            const float2 value = unpack_halves(values[band].words[pair]),
                         decay = element<float2>(decays + Square::column(pair), 0);
            const float2 guess = recalled[band].get(pair);
            missed.set(pair, {fmaf(-decay.x, guess.x, value.x), fmaf(-decay.y, guess.y, value.y)});
        }
        add_to_later_bands(updates, missed.halves(), weights.update, band);
        read[band] = read[band].times_columns(decays);
    }
    SI_UNROLL
    for (uint32_t band = 0; band < kChunkBands; ++band) {
        add_to_later_bands(read, updates[band].halves(), weights.read, band);
    }
}

SI_DEVICE_FN void advance_state(Square (&state)[kDeltaSteps], const ChunkVectors& keys,
                                const ChunkWeights& weights, const Square (&updates)[kChunkBands]) {
    const float decay = weights.decay_from_start[kChunkRows - 1];
    SI_UNROLL
    for (uint32_t i = 0; i < 8 * kDeltaSteps; ++i) state[i / 8].sums[i / 4 % 2][i % 4] *= decay;
    SI_UNROLL
    for (uint32_t band = 0; band < kChunkBands; ++band) {
        const Fragment decayed =
            updates[band].times_columns(weights.decay_to_end + band * kBandRows).halves();
        SI_UNROLL
        for (uint32_t step = 0; step < kDeltaSteps; ++step) {
            state[step].add_product(decayed, load_right_transposed(keys, band, step));
        }
    }
}

SI_KERNEL(delta_scan, DeltaChunkArgs, kChunkThreads, 2) {
    let_next_kernel_start();
    auto& shared = *shared_at<DeltaScanShared<kCopyStages>>(0);
    const Span& span = args.header.pass->spans[0];
    const uint32_t head = block_index().y, key_head = head % args.key_heads,
                   warp = uniform_warp_index();
    const uint32_t chunks = divide_up(span.rows, kChunkRows);
    // Rows g and g + 8 of the warp's squares are neighbouring values, as ChunkValues has them.
    const uint32_t quad = warp * 8 + lane_index() / 4, first_value = 4 * quad + 2 * block_index().x;
    const DeltaState& entry = span.state[args.first_head + head];
    DeltaState& spare = span.spare_state[args.first_head + head];
    const auto my_values = [&](uint32_t chunk, uint32_t band) -> Fragment& {
        return args.values[chunk * args.value_heads + head]
            .bands[band][block_index().x][lane_index() % 4][quad];
    };
    Fragment next_values[kChunkBands];
    const auto request = [&](uint32_t chunk) {
        const uint32_t stage = chunk % kCopyStages;
        fetch_for_block(warp == 0, &shared.barriers[stage][0], shared.vectors + stage,
                        args.keys + chunk * args.key_heads + key_head, sizeof(ChunkKeys));
        fetch_for_block(warp == 1, &shared.barriers[stage][1], shared.weights + stage,
                        args.weights + chunk * args.value_heads + head, sizeof(ChunkWeights));
        SI_UNROLL
        for (uint32_t band = 0; band < kChunkBands; ++band) {
            next_values[band] = load_fragment(my_values(chunk, band));
        }
    };
    if (thread_index() < 4) init_fetch(&shared.barriers[thread_index() / 2][thread_index() % 2]);
    sync_block();
    wait_for_inputs(args.header);

    if (kCopyStages > 1) request(0);
    Square state[kDeltaSteps];
    SI_UNROLL
    for (uint32_t i = 0; i < 4 * kDeltaSteps; ++i) {
        const float* cells =
            entry.matrix[first_value + i % 2] + i / 4 * kBandRows + Square::column(i % 4);
        state[i / 4].set(i % 4, load_result(reinterpret_cast<const float2*>(cells)));
    }
    SI_NO_UNROLL
    for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
        const uint32_t stage = chunk % kCopyStages;
        if (kCopyStages == 1) {
            sync_block();
            request(chunk);
        }
        const Fragment values[kChunkBands] = {next_values[0], next_values[1], next_values[2],
                                              next_values[3]};
        sync_block();  // every warp is done with the other stage, or with filling the only one
        if (kCopyStages > 1 && chunk + 1 < chunks) request(chunk + 1);
        wait_for_fetch(&shared.barriers[stage][0], chunk / 2 % 2);
        wait_for_fetch(&shared.barriers[stage][1], chunk / 2 % 2);

        Square updates[kChunkBands] = {}, read[kChunkBands] = {};
        read_chunk(state, shared.vectors[stage], shared.weights[stage], values, updates, read);
        SI_UNROLL
        for (uint32_t band = 0; band < kChunkBands; ++band) {
            store_fragment(my_values(chunk, band), read[band].halves());
        }
        advance_state(state, shared.vectors[stage].keys, shared.weights[stage], updates);
    }
    SI_UNROLL
    for (uint32_t i = 0; i < 4 * kDeltaSteps; ++i) {
        element<float2>(
            spare.matrix[first_value + i % 2] + i / 4 * kBandRows + Square::column(i % 4), 0) =
            state[i / 4].get(i % 4);
    }
}

}  // namespace sparkinfer::gpu
