// A warp's quarter of a strip's product with up to 8 * kGroups vectors, all in shared memory.
//
// With quantised weights a warp takes one pair of each tile, and so one chain of every output. It
// unpacks the pair once, and the vectors go in the columns of the matrix instructions. With float
// weights it takes every fourth vector instead, and each lane has the chain of its own columns.
#pragma once

#include "gpu/kernels/narrow_sums.cuh"

namespace sparkinfer::gpu {

// The vector in a column of its group. This order avoids bank conflicts if the vectors' stride is
// an odd multiple of 16 bytes.
SI_DEVICE_FN uint32_t vector_in(uint32_t column) {
    return column % 4 * 2 + column / 4;
}

// The staged vectors, as the warp with the place `quarter` among the four of its strip reads them.
struct StagedVectors {
    // A column without a vector repeats the last one, or in a later group reads whatever is there.
    SI_DEVICE_FN StagedVectors(uint32_t of_stride, uint32_t of_count, uint32_t of_quarter)
        : stride(of_stride), count(of_count), quarter(of_quarter) {
        const uint32_t g = lane_index() / 4, t = lane_index() % 4;
        const auto start_of = [&](uint32_t column) {
            return lesser(vector_in(column), count - 1) * stride;
        };
        codes = start_of(g) + quarter * kPairColumns + 8 * t;
        factors[0] = start_of(2 * t) + kTileColumns + 16 * quarter;
        factors[1] = start_of(2 * t + 1) + kTileColumns + 16 * quarter;
    }

    uint32_t stride, count, quarter;
    uint32_t codes, factors[2];  // this lane's offsets in the first group, if they are quantised
};

template <uint32_t kGroups>
class BatchSums {
public:
    // `input` is where the first vector meets the tile.
    template <class Format>
    SI_DEVICE_FN void add_tile(const uint8_t* tile, const void* codebook, const uint8_t* input,
                               const StagedVectors& vectors) {
        if constexpr (Format::kQuantised) {
            add_pair<Format>(tile, codebook, input, vectors);
        } else {
            add_floats<Format>(tile, input, vectors);
        }
    }

    SI_DEVICE_FN void end_run() {
        SI_UNROLL
        for (uint32_t i = 0; i < 4 * kGroups; ++i) {
            totals_[i / 4][i % 4] += chains_[i / 4][i % 4];
            chains_[i / 4][i % 4] = 0;
        }
    }

    // `to` is where the strip's first row goes, in the layout that kTotalsStride describes.
    SI_DEVICE_FN void store_totals(float* to, uint32_t count, uint32_t quarter,
                                   bool is_quantised) const {
        const uint32_t g = lane_index() / 4, t = lane_index() % 4;
        to += (is_quantised ? quarter : t) * kBatchStrips * kStripRows + g;
        SI_UNROLL
        for (uint32_t i = 0; i < 4 * kGroups; ++i) {
            const uint32_t vector = i / 4 * kGroupVectors +
                                    (is_quantised ? vector_in(2 * t + i % 2) : i % 2 * 4 + quarter);
            if (vector < count) to[vector * kTotalsStride + i / 2 % 2 * 8] = totals_[i / 4][i % 4];
        }
    }

private:
    template <class Format>
    SI_DEVICE_FN void add_pair(const uint8_t* tile, const void* codebook, const uint8_t* input,
                               const StagedVectors& vectors) {
        const uint32_t lane = unhoisted(lane_index());
        PairCodes codes;
        load_codes<Format>(tile, codebook, lane, vectors.quarter, codes);
        const PairTerms<Format> terms(tile, lane / 4, vectors.quarter);
        SI_UNROLL
        for (uint32_t group = 0; group < kGroups;
             ++group, input += kGroupVectors * vectors.stride) {
            // A branch before every group would keep their instructions from overlapping.
            if (group == 3 && vectors.count <= 3 * kGroupVectors) break;
            const float4 factors[2] = {element<float4>(input + vectors.factors[0], 0),
                                       element<float4>(input + vectors.factors[1], 0)};
            SI_UNROLL
            for (uint32_t block = 0; block < 2; ++block) {
                BlockSums sums[4];
                sum_block<Format>(codes[block], element<uint2>(input + vectors.codes, 4 * block),
                                  sums);
                SI_UNROLL
                for (uint32_t i = 0; i < 4; ++i) {
                    const float4& both = factors[i % 2];
                    chains_[group][i] =
                        terms.add(chains_[group][i], i / 2, block, sums[i],
                                  block == 0 ? float2{both.x, both.y} : float2{both.z, both.w});
                }
            }
        }
    }

    template <class Format>
    static SI_DEVICE_FN void sum_block(const uint32_t (&codes)[4], uint2 input,
                                       BlockSums (&result)[4]) {
        constexpr bool kSigned = Format::Codes::kSigned;
        constexpr int32_t kOrigin = PairTerms<Format>::kOrigin;
        int32_t lower[4] = {kOrigin, kOrigin, kOrigin, kOrigin}, upper[4] = {}, inputs[2][4] = {};
        mma_int8<kSigned>(lower, codes, input.x, Format::kSplitScales ? 0 : input.y);
        if constexpr (Format::kSplitScales) mma_int8<kSigned>(upper, codes, 0, input.y);
        if constexpr (kHasSplitOffsets<Format>) {
            uint32_t units[4];
            PairTerms<Format>::unit_codes(units);
            mma_int8<true>(inputs[0], units, input.x, 0);
            mma_int8<true>(inputs[1], units, 0, input.y);
        }
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i)
            result[i] = {lower[i], upper[i], inputs[0][i], inputs[1][i]};
    }

    template <class Format>
    SI_DEVICE_FN void add_floats(const uint8_t* tile, const uint8_t* input,
                                 const StagedVectors& vectors) {
        constexpr uint32_t kUnrolled = kGroups > 2 || kCopyStages == 1 ? 2 : 4;
        const uint32_t quarter = vectors.quarter;
        if (quarter >= vectors.count) return;
        SI_NO_UNROLL
        for (uint32_t first = 0; first < Format::kColumns / 16; first += kUnrolled) {
            StepValues weights[kUnrolled];
            SI_UNROLL
            for (uint32_t i = 0; i < kUnrolled; ++i) {
                Format::values(tile, lane_index(), first + i, weights[i]);
            }
            SI_UNROLL
            for (uint32_t own = 0; own < 2 * kGroups; ++own) {
                const uint32_t vector = 4 * own + quarter;
                if (vector >= vectors.count) break;
                SI_UNROLL
                for (uint32_t i = 0; i < kUnrolled; ++i) {
                    add_step(chains_[own / 2][own % 2], chains_[own / 2][2 + own % 2], weights[i],
                             input + vector * vectors.stride, first + i);
                }
            }
        }
    }

    // Indexed by the group, and then by 2 * (row / 8) + which of this lane's two vectors.
    float chains_[kGroups][4] = {}, totals_[kGroups][4] = {};
};

}  // namespace sparkinfer::gpu
