// Formats of integer codes under F16 scales. Each has:
//   code(block, i)                          the byte for value i of a block of the file
//   store_scales(plane, g, pair, blocks)    from the file's blocks [row / 8][block of the pair]
//   scales(plane, g, pair)                  and half_scales, which also takes the matrix's factor
#pragma once

#include "gpu/kernels/formats/codes.cuh"

namespace sparkinfer::gpu {

// Blocks of 32 with an F16 scale, and an offset of -kZero scales or an F16 one of their own.
template <class CodePlane, uint32_t kZero, bool kOwnOffset>
struct SmallBlocks {
    using Codes = CodePlane;
    static constexpr bool kQuantised = true;
    static constexpr bool kHasOffset = kZero != 0 || kOwnOffset;
    static constexpr bool kSplitScales = false;
    static constexpr uint32_t kHeaderBytes = kOwnOffset ? 4 : 2;

    static SI_DEVICE_FN uint32_t code(const uint8_t* block, uint32_t i) {
        const uint8_t* codes = block + kHeaderBytes;
        if constexpr (Codes::kBytes == Codes8::kBytes) return codes[i];
        constexpr bool kFiveBits = Codes::kBytes == Codes5::kBytes;
        const uint32_t low = codes[(kFiveBits ? 4 : 0) + i % 16] >> (i / 16 * 4) & 15;
        return kFiveBits ? low | (codes[i / 8] >> (i % 8) & 1) << 4 : low;
    }

    static SI_DEVICE_FN void store_scales(uint8_t* plane, uint32_t g, uint32_t pair,
                                          const PairBlocks& blocks) {
        for (uint32_t field = 0; field < kHeaderBytes / 2; ++field) {
            const auto row = [&](uint32_t half) {
                return file_half(blocks[half][0] + 2 * field) |
                       file_half(blocks[half][1] + 2 * field) << 16;
            };
            element<uint2>(plane, field * kLanes + g * kTilePairs + pair) = {row(0), row(1)};
        }
    }

    static SI_DEVICE_FN void read_field(const uint8_t* plane, uint32_t index,
                                        float (&field)[2][2]) {
        const uint2 packed = element<uint2>(plane, index);
        const float2 top = unpack_halves(packed.x), bottom = unpack_halves(packed.y);
        field[0][0] = top.x;
        field[0][1] = top.y;
        field[1][0] = bottom.x;
        field[1][1] = bottom.y;
    }

    static SI_DEVICE_FN PairScales scales(const uint8_t* plane, uint32_t g, uint32_t pair) {
        PairScales result;
        read_field(plane, g * kTilePairs + pair, result.lower);
        if constexpr (kOwnOffset) read_field(plane, kLanes + g * kTilePairs + pair, result.offset);
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            const float scale = result.upper[i / 2][i % 2] = result.lower[i / 2][i % 2];
            if constexpr (!kOwnOffset) {
                result.offset[i / 2][i % 2] = -static_cast<float>(kZero) * scale;
            }
        }
        return result;
    }

    static SI_DEVICE_FN HalfScales half_scales(const uint8_t* plane, uint32_t g, uint32_t pair,
                                               float half_factor) {
        const uint2 scale = halves_times(element<uint2>(plane, g * kTilePairs + pair), half_factor);
        uint2 offset{};
        if constexpr (kOwnOffset) {
            offset =
                halves_times(element<uint2>(plane, kLanes + g * kTilePairs + pair), half_factor);
        } else if constexpr (kZero != 0) {
            const uint32_t factor = constant_halves(-static_cast<float>(kZero));
            offset = {fma_halves(scale.x, factor, 0), fma_halves(scale.y, factor, 0)};
        }
        return {{scale.x, scale.y}, {scale.x, scale.y}, {offset.x, offset.y}};
    }
};

// Byte i of a word times a factor of few bits, exactly. Under the bits 0x4b a byte is the float
// 2^23 + byte, which saves converting it.
SI_DEVICE_FN float byte_times(uint32_t word, uint32_t i, float factor) {
    return fmaf(bits_float(pick_bytes(word, 0x4b000000, 0x7440 + i)), factor, -0x1p23F * factor);
}

// Q4_K and Q5_K. Their 6-bit scales and minimums are widened to bytes.
template <class CodePlane>
struct MinimumBlocks {
    using Codes = CodePlane;
    static constexpr bool kQuantised = true;
    static constexpr bool kHasOffset = true;
    static constexpr bool kSplitScales = false;
    static constexpr uint32_t kRowScales = kLanes * sizeof(uint2);

    static SI_DEVICE_FN uint32_t code(const uint8_t* block, uint32_t i) {
        constexpr bool kFiveBits = Codes::kBytes == Codes5::kBytes;
        const uint32_t low =
            block[(kFiveBits ? 48 : 16) + i / 64 * 32 + i % 32] >> (i / 32 % 2 * 4) & 15;
        return kFiveBits ? low | (block[16 + i % 32] >> (i / 32) & 1) << 4 : low;
    }

    static SI_DEVICE_FN void store_scales(uint8_t* plane, uint32_t g, uint32_t pair,
                                          const PairBlocks& blocks) {
        uint32_t fields[2] = {};
        for (uint32_t i = 0; i < 4; ++i) {
            const uint8_t* packed = blocks[i / 2][0] + 4;
            const uint32_t j = 2 * pair + i % 2;
            for (uint32_t field = 0; field < 2; ++field) {
                const uint32_t byte = packed[4 * field + j % 4];
                const uint32_t value =
                    j < 4 ? byte & 63 : (packed[4 + j] >> (4 * field) & 15) | byte >> 6 << 4;
                fields[field] |= value << (8 * i);
            }
        }
        element<uint2>(plane, g * kTilePairs + pair) = {fields[0], fields[1]};
        const auto row = [&](uint32_t half) {
            return file_half(blocks[half][0]) | file_half(blocks[half][0] + 2) << 16;
        };
        if (pair == 0) element<uint2>(plane + kRowScales, g) = {row(0), row(1)};
    }

    static SI_DEVICE_FN PairScales scales(const uint8_t* plane, uint32_t g, uint32_t pair) {
        const uint2 fields = element<uint2>(plane, g * kTilePairs + pair);
        const uint2 rows = element<uint2>(plane + kRowScales, g);
        PairScales result;
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            const float2 row = unpack_halves(i < 2 ? rows.x : rows.y);
            result.upper[i / 2][i % 2] = result.lower[i / 2][i % 2] =
                byte_times(fields.x, i, row.x);
            result.offset[i / 2][i % 2] = byte_times(fields.y, i, -row.y);
        }
        return result;
    }

    static SI_DEVICE_FN HalfScales half_scales(const uint8_t* plane, uint32_t g, uint32_t pair,
                                               float half_factor) {
        const uint2 fields = element<uint2>(plane, g * kTilePairs + pair);
        const uint2 rows = halves_times(element<uint2>(plane + kRowScales, g), half_factor);
        HalfScales result;
        SI_UNROLL
        for (uint32_t i = 0; i < 2; ++i) {
            const uint32_t row = i == 0 ? rows.x : rows.y;
            result.upper[i] = result.lower[i] = fma_halves(
                bytes_as_halves<false>(fields.x, 2 * i, 2 * i + 1), both_halves(row, 0), 0);
            result.offset[i] = fma_halves(bytes_as_halves<false>(fields.y, 2 * i, 2 * i + 1, -1),
                                          both_halves(row, 1), 0);
        }
        return result;
    }
};

// The 6-bit scales are widened to signed bytes.
struct Iq4XsBlocks {
    using Codes = LevelCodes<Iq4Table>;
    static constexpr bool kQuantised = true;
    static constexpr bool kHasOffset = false;
    static constexpr bool kSplitScales = false;
    static constexpr uint32_t kRowScales = kLanes * sizeof(uint32_t);

    static SI_DEVICE_FN uint32_t code(const uint8_t* block, uint32_t i) {
        return block[8 + i / 32 * 16 + i % 16] >> (i / 16 % 2 * 4) & 15;
    }

    static SI_DEVICE_FN void store_scales(uint8_t* plane, uint32_t g, uint32_t pair,
                                          const PairBlocks& blocks) {
        for (uint32_t i = 0; i < 4; ++i) {
            const uint8_t* block = blocks[i / 2][0];
            const uint32_t low = block[4 + pair] >> (i % 2 * 4) & 15,
                           high = file_half(block + 2) >> (4 * pair + i % 2 * 2) & 3;
            plane[(g * kTilePairs + pair) * 4 + i] = static_cast<uint8_t>((low | high << 4) - 32);
        }
        if (pair == 0) {
            element<uint32_t>(plane + kRowScales, g) =
                file_half(blocks[0][0]) | file_half(blocks[1][0]) << 16;
        }
    }

    static SI_DEVICE_FN PairScales scales(const uint8_t* plane, uint32_t g, uint32_t pair) {
        const uint32_t bytes = element<uint32_t>(plane, g * kTilePairs + pair);
        const float2 rows = unpack_halves(element<uint32_t>(plane + kRowScales, g));
        PairScales result{};
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            result.upper[i / 2][i % 2] = result.lower[i / 2][i % 2] =
                (i < 2 ? rows.x : rows.y) *
                static_cast<float>(static_cast<int8_t>(bytes >> (8 * i)));
        }
        return result;
    }

    static SI_DEVICE_FN HalfScales half_scales(const uint8_t* plane, uint32_t g, uint32_t pair,
                                               float half_factor) {
        const uint32_t bytes = element<uint32_t>(plane, g * kTilePairs + pair),
                       rows = halves_times(element<uint32_t>(plane + kRowScales, g), half_factor);
        const uint32_t top =
                           fma_halves(bytes_as_halves<true>(bytes, 0, 1), both_halves(rows, 0), 0),
                       bottom =
                           fma_halves(bytes_as_halves<true>(bytes, 2, 3), both_halves(rows, 1), 0);
        return {{top, bottom}, {top, bottom}, {}};
    }
};

// MQ4V2: two pairs share a scale and an offset.
struct HalvedBlocks {
    using Codes = Codes4;
    static constexpr bool kQuantised = true;
    static constexpr bool kHasOffset = true;
    static constexpr bool kSplitScales = false;

    static SI_DEVICE_FN uint32_t code(const uint8_t* block, uint32_t i) {
        return block[8 + i / 2] >> (i % 2 * 4) & 15;
    }

    static SI_DEVICE_FN void store_scales(uint8_t* plane, uint32_t g, uint32_t pair,
                                          const PairBlocks& blocks) {
        if (pair % 2 != 0) return;
        element<uint2>(plane, 2 * g + pair / 2) = {element<uint32_t>(blocks[0][0], pair / 2),
                                                   element<uint32_t>(blocks[1][0], pair / 2)};
    }

    static SI_DEVICE_FN PairScales scales(const uint8_t* plane, uint32_t g, uint32_t pair) {
        const uint2 rows = element<uint2>(plane, 2 * g + pair / 2);
        PairScales result;
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            const float2 row = unpack_halves(i < 2 ? rows.x : rows.y);
            result.upper[i / 2][i % 2] = result.lower[i / 2][i % 2] = row.x;
            result.offset[i / 2][i % 2] = row.y;
        }
        return result;
    }

    static SI_DEVICE_FN HalfScales half_scales(const uint8_t* plane, uint32_t g, uint32_t pair,
                                               float half_factor) {
        const uint2 rows = halves_times(element<uint2>(plane, 2 * g + pair / 2), half_factor);
        const uint32_t top = both_halves(rows.x, 0), bottom = both_halves(rows.y, 0);
        return {{top, bottom}, {top, bottom}, {both_halves(rows.x, 1), both_halves(rows.y, 1)}};
    }
};

}  // namespace sparkinfer::gpu
