// A tile as decode multiplies it, made from its bytes and the codebook in shared memory. dot()
// takes one vector's columns, and gives this lane's share of rows g and g + 8.
#pragma once

#include "gpu/kernels/formats.cuh"

namespace sparkinfer::gpu {

// A quantised tile meets one vector in eight 8-bit matrix instructions, each with its block of the
// vector in a column of its own. That leaves every lane four integer sums to scale, not 32.
template <class Format, bool = Format::kQuantised>
class LoadedTile {
public:
    static constexpr uint32_t kInputBytes = kQ8TileBytes;

    SI_DEVICE_FN LoadedTile(const uint8_t* tile, const uint8_t*) {
        const uint32_t lane = lane_index();
        SI_UNROLL
        for (uint32_t pair = 0; pair < kTilePairs; ++pair) {
            Format::Codes::load(tile, lane, pair, codes_[pair]);
        }
        scales_ = Format::scales(tile + Format::Codes::kBytes, lane / 4, lane % 4);
    }

    SI_DEVICE_FN float2 dot(const uint8_t* input) const {
        const uint32_t lane = lane_index(), g = lane / 4, t = lane % 4;
        const float4 factors = element<float4>(input + kTileColumns, t);
        int32_t sums[2][4] = {};
        SI_UNROLL
        for (uint32_t block = 0; block < 2; ++block) {
            // Column g takes block g; with split scales, half g % 2 of a block of pair g / 2.
            const uint2 words =
                element<uint2>(input, Format::kSplitScales ? (g / 2 * 2 + block) * 4 + t : lane);
            SI_UNROLL
            for (uint32_t pair = 0; pair < kTilePairs; ++pair) {
                const bool lower = g == 2 * pair + (Format::kSplitScales ? 0 : block);
                const bool upper = g == 2 * pair + (Format::kSplitScales ? 1 : block);
                mma_int8<Format::Codes::kSigned>(sums[block], codes_[pair][block],
                                                 lower ? words.x : 0, upper ? words.y : 0);
            }
        }
        float rows[2] = {};
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            const uint32_t half = i / 2, block = i % 2;
            const int32_t* columns = sums[block] + 2 * half;
            float sum = scales_.lower[half][block] *
                        static_cast<float>(columns[Format::kSplitScales ? 0 : block]);
            if constexpr (Format::kSplitScales) {
                sum = fmaf(scales_.upper[half][block], static_cast<float>(columns[1]), sum);
            }
            rows[half] = fmaf(
                sum, (block == 0 ? factors.x : factors.z) * code_unit<typename Format::Codes>(half),
                rows[half]);
            if constexpr (Format::kHasOffset) {
                rows[half] = fmaf(scales_.offset[half][block], block == 0 ? factors.y : factors.w,
                                  rows[half]);
            }
        }
        return {rows[0], rows[1]};
    }

private:
    PairCodes codes_[kTilePairs];
    PairScales scales_;
};

// Float weights meet F32 activations in plain FMAs, straight from the ring.
template <class Format>
class LoadedTile<Format, false> {
public:
    static constexpr uint32_t kInputBytes = Format::kColumns * sizeof(float);

    SI_DEVICE_FN LoadedTile(const uint8_t* tile, const uint8_t*) : tile_(tile) {}

    SI_DEVICE_FN float2 dot(const uint8_t* input) const {
        float sums[4] = {};
        SI_UNROLL
        for (uint32_t step = 0; step < Format::kColumns / 16; ++step) {
            StepValues weights;
            Format::values(tile_, lane_index(), step, weights);
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                const float2 x = element<float2>(input, step * 8 + i / 2 * 4 + lane_index() % 4);
                sums[i] = fmaf(weights[i].y, x.y, fmaf(weights[i].x, x.x, sums[i]));
            }
        }
        return {sums[0] + sums[2], sums[1] + sums[3]};
    }

private:
    const uint8_t* tile_;
};

// FP8 is scaled once for each run of 64 columns.
template <>
class LoadedTile<FormatFP8, false> {
public:
    static constexpr uint32_t kInputBytes = kTileColumns * sizeof(float);

    SI_DEVICE_FN LoadedTile(const uint8_t* tile, const uint8_t*) : tile_(tile) {}

    SI_DEVICE_FN float2 dot(const uint8_t* input) const {
        const uint32_t lane = lane_index();
        float2 rows{};
        SI_NO_UNROLL
        for (uint32_t run = 0; run < kTilePairs; ++run) {
            uint32_t halves[4][4];
            FormatFP8::unscaled(tile_, lane, run, halves);
            float sums[4] = {};
            SI_UNROLL
            for (uint32_t i = 0; i < 16; ++i) {
                const float2 weights = unpack_halves(halves[i / 4][i % 4]),
                             x = element<float2>(input, run * 32 + i / 2 * 4 + lane % 4);
                sums[i % 4] = fmaf(weights.y, x.y, fmaf(weights.x, x.x, sums[i % 4]));
            }
            const float2 scales = FormatFP8::scales(tile_, lane / 4, run);
            rows = {fmaf(sums[0] + sums[2], scales.x, rows.x),
                    fmaf(sums[1] + sums[3], scales.y, rows.y)};
        }
        return rows;
    }

private:
    const uint8_t* tile_;
};

// So that no entry is looked up twice, lane t takes all of pair t, and only it has inputs in
// columns 2t and 2t + 1 of the matrix instructions. A word holds four 2-bit codes in each byte.
// Each is masked where it lies, and the sums make up for their places.
template <>
class LoadedTile<FormatIQ1_S, true> {
public:
    static constexpr uint32_t kInputBytes = kQ8TileBytes;

    SI_DEVICE_FN LoadedTile(const uint8_t* tile, const uint8_t* codebook) {
        const uint32_t g = lane_index() / 4, t = lane_index() % 4;
        TernaryCodes::for_each_word(
            tile, g, t, [&](uint32_t block, uint32_t word, uint32_t even, uint32_t odd) {
                codes_[block][word] = pick_bytes(element<uint16_t>(codebook, even),
                                                 element<uint16_t>(codebook, odd), 0x5140);
            });
        const uint8_t* plane = tile + TernaryCodes::kBytes;
        high_ = element<uint2>(plane, TernaryCodes::place(g, t));
        row_scales_ = element<uint32_t>(plane + FormatIQ1_S::kRowScales, g);
    }

    SI_DEVICE_FN float2 dot(const uint8_t* input) const {
        const uint32_t g = lane_index() / 4, t = lane_index() % 4;
        const float4 factors = element<float4>(input + kTileColumns, t);
        uint4 words[2] = {};
        if (g / 2 == t) {
            words[0] = element<uint4>(input, 2 * g);
            words[1] = element<uint4>(input, 2 * g + 1);
        }
        float rows[2] = {};
        SI_UNROLL
        for (uint32_t block = 0; block < 2; ++block) {
            int32_t totals[2] = {};
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                const uint32_t(&codes)[4] = codes_[block];
                const uint32_t mask = 0x03030303U << (2 * i);
                const uint4& x = words[i / 2];
                int32_t sums[4] = {};
                mma_int8<false>(
                    sums, {codes[0] & mask, codes[1] & mask, codes[2] & mask, codes[3] & mask},
                    i % 2 == 0 ? x.x : x.z, i % 2 == 0 ? x.y : x.w);
                totals[0] = 4 * totals[0] + sums[block];
                totals[1] = 4 * totals[1] + sums[2 + block];
            }
            SI_UNROLL
            for (uint32_t half = 0; half < 2; ++half) {
                const auto of_block = [&](uint32_t halves) {
                    return block == 0 ? unpack_halves(halves).x : unpack_halves(halves).y;
                };
                const uint32_t high = half == 0 ? high_.x : high_.y;
                const float sum = fmaf(static_cast<float>(totals[half]),
                                       (block == 0 ? factors.x : factors.z) / 64,
                                       of_block(FormatIQ1_S::code_offsets(high)) *
                                           (block == 0 ? factors.y : factors.w));
                rows[half] = fmaf(of_block(FormatIQ1_S::multiples(high)), sum, rows[half]);
            }
        }
        const float2 scales = unpack_halves(row_scales_);
        return {rows[0] * scales.x, rows[1] * scales.y};
    }

private:
    PairCodes codes_;
    uint2 high_;
    uint32_t row_scales_;
};

// Lane t decodes pair t of its rows from the ring, anew for each vector.
template <>
class LoadedTile<FileBlocks, true> {
public:
    static constexpr uint32_t kInputBytes = kQ8TileBytes;

    SI_DEVICE_FN LoadedTile(const uint8_t* tile, const uint8_t*) : tile_(tile) {}

    SI_DEVICE_FN float2 dot(const uint8_t* input) const {
        // The two sums change places at each turn.
        float2 rows{};
        SI_NO_UNROLL
        for (uint32_t turn = 0; turn < 8; ++turn) {
            const uint32_t j = lane_index() % 4 * 4 + turn / 2;
            const Piece piece = decode_piece(tile_, lane_index() / 4 + turn % 2 * 8, j);
            int32_t product = 0, sum = 0;
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                const uint32_t x = element<uint32_t>(input, j / 2 * 8 + 2 * i + j % 2);
                product = dot_bytes(piece.words[i], x, product);
                sum = dot_bytes(0x01010101, x, sum);
            }
            const float share = fmaf(piece.scale, static_cast<float>(product),
                                     piece.offset * static_cast<float>(sum));
            rows = {rows.y, fmaf(share, element<float2>(input + kTileColumns, j / 2).x, rows.x)};
        }
        return rows;
    }

private:
    const uint8_t* tile_;
};

}  // namespace sparkinfer::gpu
