// Products of 16 x 16 squares, for the chunked delta rule.
#pragma once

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
        for (uint32_t pair = 0; pair < 4; ++pair) {
            result.words[pair] = pack_halves(get(pair).x, get(pair).y);
        }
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
    SI_DEVICE_FN void add_product(const Fragment& a, const RightFragment& b) {
        mma_f16(sums[0], a.words, b.words[0], b.words[1]);
        mma_f16(sums[1], a.words, b.words[2], b.words[3]);
    }
};

SI_DEVICE_FN uint32_t lower_square(uint32_t band, uint32_t earlier) {
    return band * (band + 1) / 2 + earlier;
}

// Where a lane points load_matrices, given its row and its half of the square. Written so that four
// addresses serve every band and step.
SI_DEVICE_FN const uint16_t* square_piece(const ChunkVectors& vectors, uint32_t band, uint32_t step,
                                          uint32_t row, uint32_t half) {
    const uint32_t piece = (step % 4 * 2 + half) ^ (row % 8);
    return vectors.rows[row] + piece * 8 + (band * kBandRows * kDeltaSize + step / 4 * 64);
}

// These three load dimensions 16 step to 16 step + 15 of a band.
SI_DEVICE_FN Fragment load_left(const ChunkVectors& vectors, uint32_t band, uint32_t step) {
    const uint32_t lane = lane_index();
    Fragment square;
    load_matrices(square.words, square_piece(vectors, band, step, lane % 16, lane / 16));
    return square;
}

SI_DEVICE_FN RightFragment load_right(const ChunkVectors& vectors, uint32_t band, uint32_t step) {
    const uint32_t lane = lane_index();
    RightFragment square;
    load_matrices(square.words,
                  square_piece(vectors, band, step, lane / 16 * 8 + lane % 8, lane / 8 % 2));
    return square;
}

SI_DEVICE_FN RightFragment load_right_transposed(const ChunkVectors& vectors, uint32_t band,
                                                 uint32_t step) {
    const uint32_t lane = lane_index();
    RightFragment square;
    load_matrices_transposed(square.words, square_piece(vectors, band, step, lane % 16, lane / 16));
    return square;
}

SI_DEVICE_FN RightFragment as_right(const Fragment& square) {
    return {{square.words[0], square.words[2], square.words[1], square.words[3]}};
}

// These two keep a fragment to one 16-byte access.
SI_DEVICE_FN Fragment load_fragment(const Fragment& result) {
    const uint4 words = load_result(reinterpret_cast<const uint4*>(&result));
    return {{words.x, words.y, words.z, words.w}};
}

template <class AnyFragment>
SI_DEVICE_FN void store_fragment(AnyFragment& to, const AnyFragment& from) {
    element<uint4>(&to, 0) = {from.words[0], from.words[1], from.words[2], from.words[3]};
}

}  // namespace sparkinfer::gpu
