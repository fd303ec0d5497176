// One trait per weight format: how a tile is made from the file's blocks, and how it is read.
//
// Lane (g, t) holds rows g and g + 8 of a tile. Of each 16 columns it holds 2t, 2t + 1, 2t + 8 and
// 2t + 9, which is what a 16-bit matrix instruction wants. An 8-bit one takes any column order that
// the activations share, so decode and prefill read the same bytes.
#pragma once

#include <type_traits>

#include "gpu/kernels/formats/file_blocks.cuh"
#include "gpu/kernels/formats/floats.cuh"
#include "gpu/kernels/formats/fp4.cuh"
#include "gpu/kernels/formats/scaled_blocks.cuh"
#include "gpu/kernels/formats/ternary.cuh"

namespace sparkinfer::gpu {

template <si_type kOf, class Traits>
struct Described : Traits {
    static constexpr si_type kType = kOf;
    static constexpr uint32_t kColumns = tile_shape(kOf).columns;
    static constexpr uint32_t kTileBytes = tile_shape(kOf).bytes;
    static constexpr uint32_t kBlockValues = tile_shape(kOf).block_values;
    static constexpr uint32_t kBlockBytes = tile_shape(kOf).block_bytes;
};

using FormatF32 = Described<SI_TYPE_F32, FullFloats>;
using FormatF16 = Described<SI_TYPE_F16, HalfFloats<false>>;
using FormatBF16 = Described<SI_TYPE_BF16, HalfFloats<true>>;
using FormatQ4_0 = Described<SI_TYPE_Q4_0, SmallBlocks<Codes4, 8, false>>;
using FormatQ4_1 = Described<SI_TYPE_Q4_1, SmallBlocks<Codes4, 0, true>>;
using FormatQ5_0 = Described<SI_TYPE_Q5_0, SmallBlocks<Codes5, 16, false>>;
using FormatQ5_1 = Described<SI_TYPE_Q5_1, SmallBlocks<Codes5, 0, true>>;
using FormatQ8_0 = Described<SI_TYPE_Q8_0, SmallBlocks<Codes8, 0, false>>;
using FormatQ4_K = Described<SI_TYPE_Q4_K, MinimumBlocks<Codes4>>;
using FormatQ5_K = Described<SI_TYPE_Q5_K, MinimumBlocks<Codes5>>;
using FormatQ6_K = Described<SI_TYPE_Q6_K, Q6KBlocks>;
using FormatIQ1_S = Described<SI_TYPE_IQ1_S, TernaryBlocks>;
using FormatIQ4_NL = Described<SI_TYPE_IQ4_NL, SmallBlocks<LevelCodes<Iq4Table>, 0, false>>;
using FormatIQ4_XS = Described<SI_TYPE_IQ4_XS, Iq4XsBlocks>;
using FormatMXFP4 = Described<SI_TYPE_MXFP4, Mxfp4Blocks>;
using FormatNVFP4 = Described<SI_TYPE_NVFP4, Nvfp4Blocks>;
using FormatFP8 = Described<SI_TYPE_FP8, ByteFloats>;
using FormatMQ4V2 = Described<SI_TYPE_MQ4V2, HalvedBlocks>;

// FileBlocks serves several types, so it has no kType and no kTileBytes.
template <class Format>
constexpr bool kIsGeneric = std::is_same_v<Format, FileBlocks>;

template <class Format>
SI_DEVICE_FN uint32_t tile_bytes_of(const Matrix& matrix) {
    if constexpr (kIsGeneric<Format>) {
        return matrix.tile_bytes;
    } else {
        return Format::kTileBytes;
    }
}

template <class Visit>
SI_DEVICE_FN void with_format(uint32_t type, const Visit& visit) {
    switch (type) {
#define SI_CASE(name, ...) \
    case SI_TYPE_##name: visit(Format##name{}); break;
        SI_TUNED_FORMATS(SI_CASE)
#undef SI_CASE
        default: visit(FileBlocks{});
    }
}

// The A operands of four 16-bit matrix instructions, for columns 64 * index onwards of a tile.
// The weights are multiplied by their matrix's `factor` first. A whole warp calls this.
template <class Format>
SI_DEVICE_FN void half_fragments(const uint8_t* tile, uint32_t lane, uint32_t index, float factor,
                                 uint32_t (&fragments)[4][4]) {
    if constexpr (kIsGeneric<Format> || std::is_same_v<Format, FormatFP8>) {
        Format::widen(tile, lane, index, factor, fragments);
    } else if constexpr (Format::kQuantised) {
        using Codes = typename Format::Codes;
        PairCodes codes;
        Codes::load(tile, lane, index, codes);
        const HalfScales scales =
            Format::half_scales(tile + Codes::kBytes, lane / 4, index, factor);
        SI_UNROLL
        for (uint32_t i = 0; i < 16; ++i) {
            const uint32_t block = i / 8, upper = i / 4 % 2, far = i / 2 % 2, half = i % 2;
            fragments[i / 4][i % 4] =
                fma_halves(bytes_as_halves<Codes::kSigned>(codes[block][2 * upper + half], far,
                                                           2 + far, code_unit<Codes>(half)),
                           both_halves(upper != 0 ? scales.upper[half] : scales.lower[half], block),
                           Format::kHasOffset ? both_halves(scales.offset[half], block) : 0);
        }
    } else {
        SI_UNROLL
        for (uint32_t step = 0; step < 4; ++step) {
            StepValues pairs;
            Format::values(tile, lane, 4 * index + step, pairs);
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                fragments[step][i] = std::is_same_v<Format, FormatF16>
                                         ? pack_halves(pairs[i].x, pairs[i].y)
                                         : pack_halves(pairs[i].x * factor, pairs[i].y * factor);
            }
        }
    }
}

// The same for any format, with `run` counted from the start of a strip.
SI_DEVICE_FN void widen_run(const Matrix& matrix, const uint8_t* strip, uint32_t run, float factor,
                            uint32_t (&fragments)[4][4]) {
    with_format(matrix.type, [&]<class Format>(Format) {
        constexpr uint32_t kRuns = Format::kColumns / kPairColumns;
        half_fragments<Format>(strip + run / kRuns * matrix.tile_bytes, lane_index(), run % kRuns,
                               factor, fragments);
    });
}

}  // namespace sparkinfer::gpu
