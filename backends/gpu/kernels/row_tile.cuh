// One tile times up to four vectors, all in shared memory.
// Lane (g, t) holds chain t of rows g and g + 8.
#pragma once

#include "gpu/kernels/narrow_sums.cuh"

namespace sparkinfer::gpu {

// Whether a lane's codes are its own group of 8 columns in each block.
template <class Format>
constexpr bool kHoldsGroups = Format::kHasCodebook&& Format::kType != SI_TYPE_IQ1_S;

// The codes of a vector's block that meet this lane's weights.
template <class Format>
SI_DEVICE_FN uint2 input_codes(const uint8_t* input, uint32_t block) {
    const uint32_t t = unhoisted(lane_index()) % 4;
    if constexpr (kHoldsGroups<Format>) {
        const auto four = [&](uint32_t word) {
            return select_bytes(element<uint32_t>(input, 8 * block + word + t / 2),
                                element<uint32_t>(input, 8 * block + word + 2 + t / 2),
                                t % 2 == 0 ? 0x6420 : 0x7531);
        };
        return {four(0), four(4)};
    } else {
        return element<uint2>(input, 4 * block + t);
    }
}

// A set is eight 8-bit matrix instructions, one for each block of the tile, which leave lane t the
// sums of pair t alone. For that, only columns 2t and 2t + 1 have inputs when pair t is multiplied.
// These two columns hold what kColumns says.
enum class Columns : uint8_t { kTwoBlocks, kTwoHalves, kTwoVectors };

template <class Format, Columns kColumns>
class ColumnSet {
public:
    SI_DEVICE_FN void load(const uint8_t* input, uint32_t stride) {
        const uint32_t lane = unhoisted(lane_index()), g = lane / 4, t = lane % 4;
        if (kColumns == Columns::kTwoVectors) input += g % 2 * stride;
        SI_UNROLL
        for (uint32_t block = 0; block < 2; ++block) {
            uint2& words = words_[block];
            words =
                input_codes<Format>(input, kColumns == Columns::kTwoBlocks ? g : g / 2 * 2 + block);
            if constexpr (kColumns == Columns::kTwoHalves) {
                if ((kHoldsGroups<Format> ? t / 2 : 0) != g % 2) words.x = 0;
                if ((kHoldsGroups<Format> ? t / 2 : 1) != g % 2) words.y = 0;
            }
            SI_UNROLL
            for (int32_t& sum : sums_[block]) sum = PairTerms<Format>::kOrigin;
        }
    }

    SI_DEVICE_FN void add(uint32_t pair, const PairCodes& codes) {
        const uint32_t g = unhoisted(lane_index()) / 4;
        SI_UNROLL
        for (uint32_t block = 0; block < 2; ++block) {
            const bool is_mine =
                kColumns == Columns::kTwoBlocks ? g == 2 * pair + block : g / 2 == pair;
            mma_int8<Format::Codes::kSigned>(sums_[block], codes[block],
                                             is_mine ? words_[block].x : 0,
                                             is_mine ? words_[block].y : 0);
        }
    }

    // For the set's first or second vector.
    SI_DEVICE_FN void read(uint32_t vector, BlockSums (&result)[2][2]) const {
        SI_UNROLL
        for (uint32_t block = 0; block < 2; ++block) {
            int32_t inputs[4] = {};
            if constexpr (kHasSplitOffsets<Format>) {
                uint32_t units[4];
                PairTerms<Format>::unit_codes(units);
                mma_int8<true>(inputs, units, words_[block].x, words_[block].y);
            }
            const uint32_t column = kColumns == Columns::kTwoBlocks ? block : vector;
            SI_UNROLL
            for (uint32_t half = 0; half < 2; ++half) {
                result[half][block] = {sums_[block][2 * half + column], sums_[block][2 * half + 1],
                                       inputs[2 * half], inputs[2 * half + 1]};
            }
        }
    }

private:
    uint2 words_[2];
    int32_t sums_[2][4];
};

// So that no entry of IQ1_S is looked up twice, lane t takes all of pair t, and only it has inputs
// in columns 2t and 2t + 1. Each 2-bit code is masked where it lies, and the sums make up for that.
SI_DEVICE_FN void sum_ternary_blocks(const PairCodes& packed, const uint8_t* input,
                                     BlockSums (&result)[2][2]) {
    const uint32_t lane = unhoisted(lane_index()), g = lane / 4, t = lane % 4;
    uint4 words[2] = {};
    if (g / 2 == t) {
        words[0] = element<uint4>(input, 2 * g);
        words[1] = element<uint4>(input, 2 * g + 1);
    }
    SI_UNROLL
    for (uint32_t block = 0; block < 2; ++block) {
        int32_t totals[2] = {};
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            const uint32_t(&codes)[4] = packed[block];
            const uint32_t mask = 0x03030303U << (2 * i);
            const uint4& x = words[i / 2];
            int32_t sums[4] = {};
            mma_int8<false>(sums,
                            {codes[0] & mask, codes[1] & mask, codes[2] & mask, codes[3] & mask},
                            i % 2 == 0 ? x.x : x.z, i % 2 == 0 ? x.y : x.w);
            totals[0] = 4 * totals[0] + sums[block];
            totals[1] = 4 * totals[1] + sums[2 + block];
        }
        SI_UNROLL
        for (uint32_t half = 0; half < 2; ++half) {
            result[half][block] = {PairTerms<FormatIQ1_S>::kOrigin + (totals[half] >> 6), 0, 0, 0};
        }
    }
}

template <class Format>
SI_DEVICE_FN void add_terms(float (&chains)[2], const PairTerms<Format>& terms,
                            const BlockSums (&sums)[2][2], const uint8_t* input) {
    const float4 factors = element<float4>(input + kTileColumns, lane_index() % 4);
    SI_UNROLL
    for (uint32_t half = 0; half < 2; ++half) {
        chains[half] = terms.add(chains[half], half, 0, sums[half][0], {factors.x, factors.y});
        chains[half] = terms.add(chains[half], half, 1, sums[half][1], {factors.z, factors.w});
    }
}

template <class Format, uint32_t kRows>
SI_DEVICE_FN void add_codes(float (&chains)[kRows][2], const uint8_t* tile, const void* codebook,
                            const uint8_t* input, uint32_t stride) {
    constexpr Columns kColumns = Format::kSplitScales ? Columns::kTwoHalves
                                 : kRows > 1          ? Columns::kTwoVectors
                                                      : Columns::kTwoBlocks;
    constexpr uint32_t kSetRows = kColumns == Columns::kTwoVectors ? 2 : 1,
                       kSets = kRows / kSetRows;
    const uint32_t lane = unhoisted(lane_index());
    ColumnSet<Format, kColumns> sets[kSets];
    SI_UNROLL
    for (uint32_t i = 0; i < kSets; ++i) sets[i].load(input + i * kSetRows * stride, stride);
    SI_UNROLL
    for (uint32_t pair = 0; pair < kTilePairs; ++pair) {
        PairCodes codes;
        if constexpr (kHoldsGroups<Format>) {
            Format::Codes::load_groups(tile, codebook, lane, pair, codes);
        } else {
            Format::Codes::load(tile, lane, pair, codes);
        }
        SI_UNROLL
        for (auto& set : sets) set.add(pair, codes);
    }
    const PairTerms<Format> terms(tile, lane / 4, lane % 4);
    SI_UNROLL
    for (uint32_t row = 0; row < kRows; ++row) {
        BlockSums sums[2][2];
        sets[row / kSetRows].read(row % kSetRows, sums);
        add_terms(chains[row], terms, sums, input + row * stride);
    }
}

// The vectors are `stride` bytes apart.
template <class Format, uint32_t kRows>
SI_DEVICE_FN void add_tile(float (&chains)[kRows][2], const uint8_t* tile, const void* codebook,
                           const uint8_t* input, uint32_t stride) {
    const uint32_t lane = unhoisted(lane_index());
    if constexpr (Format::kType == SI_TYPE_IQ1_S) {
        PairCodes packed;
        TernaryCodes::load_packed(tile, codebook, lane / 4, lane % 4, packed);
        const PairTerms<Format> terms(tile, lane / 4, lane % 4);
        SI_UNROLL
        for (uint32_t row = 0; row < kRows; ++row) {
            BlockSums sums[2][2];
            sum_ternary_blocks(packed, input + row * stride, sums);
            add_terms(chains[row], terms, sums, input + row * stride);
        }
    } else if constexpr (Format::kQuantised) {
        add_codes<Format>(chains, tile, codebook, input, stride);
    } else {
        constexpr uint32_t kUnrolled = lesser(Format::kColumns / 16, 4 * kCopyStages / kRows);
        SI_NO_UNROLL
        for (uint32_t first = 0; first < Format::kColumns / 16; first += kUnrolled) {
            SI_UNROLL
            for (uint32_t step = 0; step < kUnrolled; ++step) {
                StepValues weights;
                Format::values(tile, lane, first + step, weights);
                SI_UNROLL
                for (uint32_t row = 0; row < kRows; ++row) {
                    add_step(chains[row][0], chains[row][1], weights, input + row * stride,
                             first + step);
                }
            }
        }
    }
}

}  // namespace sparkinfer::gpu
