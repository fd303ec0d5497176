// One trait per weight format: how a tile is made from the file's blocks, and how it is read.
//
// Lane (g, t) holds rows g and g + 8 of a tile. Of each 16 columns it holds 2t, 2t + 1, 2t + 8 and
// 2t + 9, which is what a 16-bit matrix instruction wants. An 8-bit one takes any column order that
// the activations share, so decode and prefill read the same bytes.
#pragma once

#include <type_traits>

#include "gpu/kernels/formats/codebook_blocks.cuh"
#include "gpu/kernels/formats/floats.cuh"
#include "gpu/kernels/formats/fp4.cuh"
#include "gpu/kernels/formats/scaled_blocks.cuh"
#include "gpu/kernels/formats/sixteens.cuh"
#include "gpu/kernels/formats/ternary.cuh"

namespace sparkinfer::gpu {

template <si_type kOf, class Traits>
struct Described : Traits {
    static constexpr si_type kType = kOf;
    static constexpr uint32_t kColumns = tile_shape(kOf).columns;
    static constexpr uint32_t kTileBytes = tile_shape(kOf).bytes;
    static constexpr uint32_t kBlockValues = tile_shape(kOf).block_values;
    static constexpr uint32_t kBlockBytes = tile_shape(kOf).block_bytes;
    static constexpr bool kHasCodebook = codebook_bytes(kOf) != 0;
};

using FormatF32 = Described<SI_TYPE_F32, FullFloats>;
using FormatF16 = Described<SI_TYPE_F16, HalfFloats<false>>;
using FormatBF16 = Described<SI_TYPE_BF16, HalfFloats<true>>;
using FormatQ4_0 = Described<SI_TYPE_Q4_0, SmallBlocks<Codes4, 8, false>>;
using FormatQ4_1 = Described<SI_TYPE_Q4_1, SmallBlocks<Codes4, 0, true>>;
using FormatQ5_0 = Described<SI_TYPE_Q5_0, SmallBlocks<Codes5, 16, false>>;
using FormatQ5_1 = Described<SI_TYPE_Q5_1, SmallBlocks<Codes5, 0, true>>;
using FormatQ8_0 = Described<SI_TYPE_Q8_0, SmallBlocks<Codes8, 0, false>>;
using FormatQ2_K = Described<SI_TYPE_Q2_K, Q2KBlocks>;
using FormatQ3_K = Described<SI_TYPE_Q3_K, SignedSixteens<Q3KFile>>;
using FormatQ4_K = Described<SI_TYPE_Q4_K, MinimumBlocks<Codes4>>;
using FormatQ5_K = Described<SI_TYPE_Q5_K, MinimumBlocks<Codes5>>;
using FormatQ6_K = Described<SI_TYPE_Q6_K, SignedSixteens<Q6KFile>>;
using FormatIQ1_S = Described<SI_TYPE_IQ1_S, TernaryBlocks>;
using FormatIQ1_M = Described<SI_TYPE_IQ1_M, CodebookBlocks<Iq1MFile>>;
using FormatIQ2_XXS = Described<SI_TYPE_IQ2_XXS, CodebookBlocks<Iq2XxsFile>>;
using FormatIQ2_XS = Described<SI_TYPE_IQ2_XS, CodebookBlocks<Iq2XsFile>>;
using FormatIQ2_S = Described<SI_TYPE_IQ2_S, CodebookBlocks<Iq2SFile>>;
using FormatIQ3_XXS = Described<SI_TYPE_IQ3_XXS, CodebookBlocks<Iq3XxsFile>>;
using FormatIQ3_S = Described<SI_TYPE_IQ3_S, CodebookBlocks<Iq3SFile>>;
using FormatIQ4_NL = Described<SI_TYPE_IQ4_NL, SmallBlocks<LevelCodes<Iq4Table>, 0, false>>;
using FormatIQ4_XS = Described<SI_TYPE_IQ4_XS, Iq4XsBlocks>;
using FormatMXFP4 = Described<SI_TYPE_MXFP4, Mxfp4Blocks>;
using FormatNVFP4 = Described<SI_TYPE_NVFP4, Nvfp4Blocks>;
using FormatFP8 = Described<SI_TYPE_FP8, ByteFloats>;
using FormatMQ4V2 = Described<SI_TYPE_MQ4V2, HalvedBlocks>;

template <class Format>
constexpr bool kHasSplitOffsets = Format::kSplitScales&& Format::kHasOffset;

template <class Visit>
SI_DEVICE_FN void with_format(uint32_t type, const Visit& visit) {
    switch (type) {
#define SI_CASE(name, ...) \
    case SI_TYPE_##name: visit(Format##name{}); break;
        SI_FORMATS(SI_CASE)
#undef SI_CASE
        default: break;
    }
}

// The format's codebook in device memory, or null.
template <class Format>
SI_DEVICE_FN const void* stored_codebook() {
    if constexpr (Format::kHasCodebook) {
        return Format::Codes::table();
    } else {
        return nullptr;
    }
}

// Copies a type's codebook to shared memory, if it has one. A block calls this, and then
// synchronises.
SI_DEVICE_FN void stage_codebook(si_type type, uint8_t* to) {
    const void* from = nullptr;
    with_format(type,
                [&]<class Format>(Format) SI_INLINED_LAMBDA { from = stored_codebook<Format>(); });
    SI_NO_UNROLL
    for (uint32_t i = thread_index(); i < codebook_bytes(type) / 16; i += block_threads()) {
        element<uint4>(to, i) = element<uint4>(from, i);
    }
}

// A whole warp calls this.
template <class Format>
SI_DEVICE_FN void load_codes(const uint8_t* tile, const void* codebook, uint32_t lane,
                             uint32_t pair, PairCodes& codes) {
    if constexpr (Format::kHasCodebook) {
        Format::Codes::load(tile, codebook, lane, pair, codes);
    } else {
        Format::Codes::load(tile, lane, pair, codes);
    }
}

// The A operands of four 16-bit matrix instructions, for columns 64 * index onwards of a tile.
// The weights are multiplied by their matrix's `factor` first. A whole warp calls this.
template <class Format>
SI_DEVICE_FN void half_fragments(const uint8_t* tile, const void* codebook, uint32_t lane,
                                 uint32_t index, float factor, uint32_t (&fragments)[4][4]) {
    if constexpr (std::is_same_v<Format, FormatFP8>) {
        Format::widen(tile, lane, index, factor, fragments);
    } else if constexpr (Format::kQuantised) {
        using Codes = typename Format::Codes;
        PairCodes codes;
        load_codes<Format>(tile, codebook, lane, index, codes);
        const HalfScales scales =
            Format::half_scales(tile + Codes::kBytes, lane / 4, index, factor);
        SI_UNROLL
        for (uint32_t i = 0; i < 16; ++i) {
            const uint32_t block = i / 8, upper = i / 4 % 2, far = i / 2 % 2, half = i % 2;
            const uint32_t offsets = kHasSplitOffsets<Format> && upper != 0
                                         ? scales.upper_offset[half]
                                         : scales.offset[half];
            fragments[i / 4][i % 4] =
                fma_halves(bytes_as_halves<Codes::kSigned>(codes[block][2 * upper + half], far,
                                                           2 + far, code_unit<Codes>(half)),
                           both_halves(upper != 0 ? scales.upper[half] : scales.lower[half], block),
                           Format::kHasOffset ? both_halves(offsets, block) : 0);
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
        half_fragments<Format>(strip + run / kRuns * matrix.tile_bytes, stored_codebook<Format>(),
                               lane_index(), run % kRuns, factor, fragments);
    });
}

}  // namespace sparkinfer::gpu
