// Products of 16 x 16 squares, for the chunked delta rule.
#pragma once

#include "gpu/delta_chunk_args.h"
#include "gpu/kernels/wave.cuh"

namespace sparkinfer::gpu {

constexpr uint32_t kDeltaSteps = kDeltaSize / kBandRows;

// A lane's share of a square in F32. Pair w has the places of a Fragment's word w.
struct Square {
    float sums[2][4];

    static SI_DEVICE_FN uint32_t row(uint32_t pair) { return lane_index() / 4 + pair % 2 * 8; }
    static SI_DEVICE_FN uint32_t column(uint32_t pair) {
        return lane_index() % 4 * 2 + pair / 2 * 8;
    }

    [[nodiscard]] SI_DEVICE_FN float2 get(uint32_t pair) const {
        return {sums[pair / 2][pair % 2 * 2], sums[pair / 2][pair % 2 * 2 + 1]};
    }
    SI_DEVICE_FN void set(uint32_t pair, float2 value) {
        sums[pair / 2][pair % 2 * 2] = value.x;
        sums[pair / 2][pair % 2 * 2 + 1] = value.y;
    }

    [[nodiscard]] SI_DEVICE_FN Fragment halves() const {
        Fragment result;
        SI_UNROLL
        for (uint32_t pair = 0; pair < 4; ++pair)
            result.words[pair] = pack_halves(get(pair).x, get(pair).y);
        return result;
    }

    [[nodiscard]] SI_DEVICE_FN Square times_columns(const float* factors) const {
        Square result;
        SI_UNROLL
        for (uint32_t pair = 0; pair < 4; ++pair) {
            const float2 factor = element<float2>(factors + column(pair), 0);
            result.set(pair, {get(pair).x * factor.x, get(pair).y * factor.y});
        }
        return result;
    }

    // Adds a b^T.
    SI_DEVICE_FN void add_product(const Fragment& a, const Fragment& b) {
        mma_f16(sums[0], a.words, b.words[0], b.words[2]);
        mma_f16(sums[1], a.words, b.words[1], b.words[3]);
    }
};

SI_DEVICE_FN uint32_t lower_square(uint32_t band, uint32_t earlier) {
    return band * (band + 1) / 2 + earlier;
}

// The lane's row for load_matrices. Written so that four addresses serve every band and step.
SI_DEVICE_FN const uint16_t* square_row(const ChunkVectors& vectors, uint32_t band, uint32_t step) {
    const uint32_t lane = lane_index(), piece = (step % 4 * 2 + lane / 16) ^ (lane % 8);
    return vectors.rows[lane % 16] + piece * 8 + (band * kBandRows * kDeltaSize + step / 4 * 64);
}

// Dimensions 16 step to 16 step + 15 of a band.
SI_DEVICE_FN Fragment load_square(const ChunkVectors& vectors, uint32_t band, uint32_t step) {
    Fragment square;
    load_matrices(square.words, square_row(vectors, band, step));
    return square;
}

SI_DEVICE_FN Fragment load_square_transposed(const ChunkVectors& vectors, uint32_t band,
                                             uint32_t step) {
    uint32_t words[4];
    load_matrices_transposed(words, square_row(vectors, band, step));
    return {{words[0], words[2], words[1], words[3]}};
}

// These two keep a fragment to one 16-byte access.
SI_DEVICE_FN Fragment load_fragment(const Fragment& result) {
    const uint4 words = load_result(reinterpret_cast<const uint4*>(&result));
    return {{words.x, words.y, words.z, words.w}};
}

SI_DEVICE_FN void store_fragment(Fragment& to, const Fragment& from) {
    element<uint4>(&to, 0) = {from.words[0], from.words[1], from.words[2], from.words[3]};
}

}  // namespace sparkinfer::gpu
