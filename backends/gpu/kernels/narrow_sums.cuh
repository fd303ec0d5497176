// The arithmetic that the kernels for one row and for a batch share, and the order of its sums.
// That is why a row has the same bits in any narrow pass.
//
// Each output has four chains. A quantised tile adds its pair i to chain i, and a tile of floats
// adds the columns that lane i of four holds. A strip is cut into runs of tiles, at places that
// depend on the matrix and the device alone. A chain starts at zero in each run, and adds its
// terms in the order of their columns. Each chain's runs are then added in order, and the four
// totals by add_chains.
#pragma once

#include "gpu/kernels/activations.cuh"
#include "gpu/kernels/formats.cuh"

namespace sparkinfer::gpu {

SI_DEVICE_FN float add_chains(float4 totals) {
    return (totals.x + totals.y) + (totals.z + totals.w);
}

// Adding this changes no value, not even the sign of a zero.
constexpr float kNoAddend = -0.0F;

// The integer sums of one block of one row with one vector. A format with split scales has a sum
// for each half of the block. If it has offsets too, it needs the sums of the vector's own codes.
struct BlockSums {
    int32_t lower, upper, lower_input, upper_input;
};

// What a pair's two blocks of rows g and g + 8 add to their chains.
template <class Format>
class PairTerms {
    using Codes = typename Format::Codes;
    static_assert(Format::kSplitScales == has_split_scales(Format::kType));
    // A sum that starts from kRounder's bits is a float already, and one FMA scales it and takes
    // kRounder out again. MXFP4's scales are too large for that.
    static constexpr bool kIsBiased = !Format::kSplitScales && Format::kType != SI_TYPE_MXFP4;

public:
    // Where the integer sums start.
    static constexpr int32_t kOrigin = kIsBiased ? 0x4b400000 : 0;

    // The codes of a weight of 1, which a matrix instruction turns into the vector's own sums.
    static SI_DEVICE_FN void unit_codes(uint32_t (&codes)[4]) {
        codes[0] = codes[2] = Codes::kTopStep * 0x01010101;
        codes[1] = codes[3] = Codes::kBottomStep * 0x01010101;
    }

    SI_DEVICE_FN PairTerms(const uint8_t* tile, uint32_t g, uint32_t pair)
        : scales_(Format::scales(tile + Codes::kBytes, g, pair)) {}

    // `factors` has the scale of the vector's block, and that times the sum of its codes.
    [[nodiscard]] SI_DEVICE_FN float add(float chain, uint32_t half, uint32_t block,
                                         const BlockSums& sums, float2 factors) const {
        const float unit = code_unit<Codes>(half), scale = scales_.lower[half][block] * unit;
        float sum = kIsBiased ? fmaf(bits_float(sums.lower), scale, -kRounder * scale)
                              : scale * static_cast<float>(sums.lower);
        const auto include = [&](const float(&field)[2][2], int32_t integer) {
            sum = fmaf(field[half][block] * unit, static_cast<float>(integer), sum);
        };
        if constexpr (Format::kSplitScales) include(scales_.upper, sums.upper);
        if constexpr (kHasSplitOffsets<Format>) {
            include(scales_.offset, sums.lower_input);
            include(scales_.upper_offset, sums.upper_input);
        }
        chain = fmaf(sum, factors.x, chain);
        return Format::kHasOffset && !Format::kSplitScales
                   ? fmaf(scales_.offset[half][block], factors.y, chain)
                   : chain;
    }

private:
    PairScales scales_;
};

// Adds 16 columns of float weights to this lane's chains of rows g and g + 8.
SI_DEVICE_FN void add_step(float& top, float& bottom, const StepValues& weights,
                           const uint8_t* input, uint32_t step) {
    SI_UNROLL
    for (uint32_t far = 0; far < 2; ++far) {
        const float2 x = element<float2>(input, step * 8 + far * 4 + lane_index() % 4);
        top = fmaf(weights[2 * far].y, x.y, fmaf(weights[2 * far].x, x.x, top));
        bottom = fmaf(weights[2 * far + 1].y, x.y, fmaf(weights[2 * far + 1].x, x.x, bottom));
    }
}

// The bytes of one vector that meet a tile.
template <class Format>
constexpr uint32_t kInputBytes = Format::kQuantised ? kQ8TileBytes : Format::kColumns * 4;

// So many threads start copying `bytes` to shared memory, with zeros where the source has fewer.
// wait_for_copies ends it.
SI_DEVICE_FN void stage_bytes(uint8_t* to, const uint8_t* from, uint32_t source_bytes,
                              uint32_t bytes, uint32_t thread, uint32_t threads) {
    const uint32_t step = threads * 16;
    uint8_t *const copied = to + lesser(source_bytes, bytes), *const end = to + bytes;
    to += thread * 16;
    from += thread * 16;
    SI_NO_UNROLL
    for (; to < copied; to += step, from += step) copy_16_async(to, from);
    SI_NO_UNROLL
    for (; to < end; to += step) element<uint4>(to, 0) = {0, 0, 0, 0};
}

// A block calls this, and synchronises before it multiplies.
SI_DEVICE_FN void stage_codebooks(const CodedProduct& first, const CodedProduct& second) {
    SI_NO_UNROLL
    for (uint32_t i = 0; i < (second.codebook != first.codebook ? 2 : 1); ++i) {
        const CodedProduct& product = i == 0 ? first : second;
        if (product.codebook != 0) {
            stage_codebook(product.matrix.type, shared_memory() + product.codebook);
        }
    }
}

}  // namespace sparkinfer::gpu
