// One trait per weight format: how a tile is made from the file's blocks, and how it is read.
//
// Lane (g, t) holds rows g and g + 8 of a tile. Of each 16 columns it holds 2t, 2t + 1, 2t + 8 and
// 2t + 9, which is what a 16-bit matrix instruction wants. An 8-bit one takes any column order that
// the activations share, so decode and prefill read the same bytes.
//
// A quantised tile has 8 blocks of 32 columns, in 4 pairs: a plane of codes, then one of scales.
// A block's codes unpack into four words of bytes: [2 * (column / 16) + row / 8].
// A weight is scale * code + offset.
#pragma once

#include "gpu/kernels/wave.cuh"

namespace sparkinfer::gpu {

constexpr uint32_t kTilePairs = 4;
constexpr uint32_t kPairColumns = 2 * kBlock;

using PairCodes = uint32_t[2][4];

// Indexed [row / 8][block of the pair]; `upper` scales the block's second 16 columns.
struct PairScales {
    float lower[2][2], upper[2][2], offset[2][2];
};

// The same rounded to halves: a word holds the pair's two blocks.
struct HalfScales {
    uint32_t lower[2], upper[2], offset[2];
};

// A normal number that a half holds exactly, twice over. It folds at compile time.
SI_DEVICE_FN uint32_t constant_halves(float value) {
    const uint32_t bits = float_bits(value);
    return ((bits >> 16 & 0x8000) | ((bits & 0x7fffffff) - (112U << 23)) >> 13) * 0x10001;
}

// Two bytes of a word as halves, times a power of two. A byte under the bits 0x64 is the half
// 1024 + byte, so this takes one exact FMA.
template <bool kSigned>
SI_DEVICE_FN uint32_t bytes_as_halves(uint32_t word, uint32_t first, uint32_t second,
                                      float unit = 1) {
    return fma_halves(
        pick_bytes(0x64, word ^ (kSigned ? 0x80808080 : 0), 0x0404 | second << 8 | first),
        constant_halves(unit), constant_halves((kSigned ? -1152 : -1024) * unit));
}

// The column, within its block, of a byte of lane t's words.
SI_DEVICE_FN uint32_t code_column(uint32_t t, uint32_t word, uint32_t byte) {
    return 16 * (word / 2) + 2 * t + byte / 2 + 8 * (byte % 2);
}

SI_DEVICE_FN uint32_t file_half(const uint8_t* bytes) {
    return bytes[0] | bytes[1] << 8;
}

// ---- Planes of codes

// An unpacked byte is its code times kTopStep in rows 0 to 7, and times kBottomStep in the rest.

// Both nibbles stay where they are.
struct Codes4 {
    static constexpr uint32_t kBytes = 2048;
    static constexpr bool kSigned = false;
    static constexpr uint32_t kTopStep = 1, kBottomStep = 16;

    static SI_DEVICE_FN void store(uint8_t* tile, uint32_t lane, uint32_t pair,
                                   const PairCodes& codes) {
        const auto join = [&](uint32_t block, uint32_t word) {
            return (codes[block][word] & 0x0f0f0f0f) | (codes[block][word + 1] & 0x0f0f0f0f) << 4;
        };
        element<uint4>(tile, pair * kLanes + lane) = {join(0, 0), join(0, 2), join(1, 0),
                                                      join(1, 2)};
    }

    static SI_DEVICE_FN void load(const uint8_t* tile, uint32_t lane, uint32_t pair,
                                  PairCodes& codes) {
        const uint4 packed = element<uint4>(tile, pair * kLanes + lane);
        const uint32_t words[4] = {packed.x, packed.y, packed.z, packed.w};
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            codes[i / 4][i % 4] = words[i / 2] & 0x0f0f0f0fU << (i % 2 * 4);
        }
    }
};

// The nibbles hold the low bits of rows 0 to 7 and the high bits of the rest, so that each fifth
// bit lands next to its nibble.
struct Codes5 {
    static constexpr uint32_t kBytes = 2560;
    static constexpr bool kSigned = false;
    static constexpr uint32_t kTopStep = 1, kBottomStep = 8;

    static SI_DEVICE_FN void store(uint8_t* tile, uint32_t lane, uint32_t pair,
                                   const PairCodes& codes) {
        PairCodes nibbles;
        uint32_t fifth = 0;
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            nibbles[i / 4][i % 4] = codes[i / 4][i % 4] >> (i % 2);
            fifth |= (codes[i / 4][i % 4] >> (i % 2 == 0 ? 4 : 0) & 0x01010101) << (i ^ 1);
        }
        Codes4::store(tile, lane, pair, nibbles);
        element<uint32_t>(tile + Codes4::kBytes, pair * kLanes + lane) = fifth;
    }

    static SI_DEVICE_FN void load(const uint8_t* tile, uint32_t lane, uint32_t pair,
                                  PairCodes& codes) {
        Codes4::load(tile, lane, pair, codes);
        const uint32_t fifth = element<uint32_t>(tile + Codes4::kBytes, pair * kLanes + lane);
        SI_UNROLL
        for (uint32_t i = 0; i < 8; i += 2) {
            const uint32_t both = i < 4 ? fifth << (3 - i) : fifth >> (i - 3);
            codes[i / 4][i % 4] |= both & 0x10101010;
            codes[i / 4][i % 4 + 1] |= both & 0x08080808;
        }
    }
};

// Codes sit in the top of their bytes, which makes them signed for free. Three words of a block
// are stored so, and the fourth fills their low bits.
struct Codes6 {
    static constexpr uint32_t kBytes = 3072;
    static constexpr bool kSigned = true;
    static constexpr uint32_t kTopStep = 4, kBottomStep = 4;

    static SI_DEVICE_FN void store(uint8_t* tile, uint32_t lane, uint32_t pair,
                                   const PairCodes& codes) {
        SI_UNROLL
        for (uint32_t i = 0; i < 3; ++i) {
            const auto join = [&](uint32_t block) {
                return codes[block][i] | (codes[block][3] >> (6 - 2 * i) & 0x03030303);
            };
            element<uint2>(tile, (pair * 3 + i) * kLanes + lane) = {join(0), join(1)};
        }
    }

    static SI_DEVICE_FN void load(const uint8_t* tile, uint32_t lane, uint32_t pair,
                                  PairCodes& codes) {
        codes[0][3] = codes[1][3] = 0;
        SI_UNROLL
        for (uint32_t i = 0; i < 3; ++i) {
            const uint2 packed = element<uint2>(tile, (pair * 3 + i) * kLanes + lane);
            const uint32_t words[2] = {packed.x, packed.y};
            SI_UNROLL
            for (uint32_t block = 0; block < 2; ++block) {
                codes[block][i] = words[block] & 0xfcfcfcfc;
                codes[block][3] |= words[block] << (6 - 2 * i) & 0xc0c0c0c0U >> (2 * i);
            }
        }
    }
};

struct Codes8 {
    static constexpr uint32_t kBytes = 4096;
    static constexpr bool kSigned = true;
    static constexpr uint32_t kTopStep = 1, kBottomStep = 1;

    static SI_DEVICE_FN void store(uint8_t* tile, uint32_t lane, uint32_t pair,
                                   const PairCodes& codes) {
        SI_UNROLL
        for (uint32_t block = 0; block < 2; ++block) {
            const uint32_t(&words)[4] = codes[block];
            element<uint4>(tile, (pair * 2 + block) * kLanes + lane) = {words[0], words[1],
                                                                        words[2], words[3]};
        }
    }

    static SI_DEVICE_FN void load(const uint8_t* tile, uint32_t lane, uint32_t pair,
                                  PairCodes& codes) {
        SI_UNROLL
        for (uint32_t block = 0; block < 2; ++block) {
            const uint4 words = element<uint4>(tile, (pair * 2 + block) * kLanes + lane);
            codes[block][0] = words.x;
            codes[block][1] = words.y;
            codes[block][2] = words.z;
            codes[block][3] = words.w;
        }
    }
};

template <class Codes>
SI_LAYOUT float code_unit(uint32_t half) {
    return 1.0F / static_cast<float>(half == 0 ? Codes::kTopStep : Codes::kBottomStep);
}

// ---- Quantised formats. Each has:
//   code(block, i)                          the byte for value i of a block of the file
//   store_scales(plane, g, pair, blocks)    from the file's blocks [row / 8][block of the pair]
//   scales(plane, g, pair)                  and half_scales

using PairBlocks = const uint8_t* [2][2];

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

    static SI_DEVICE_FN HalfScales half_scales(const uint8_t* plane, uint32_t g, uint32_t pair) {
        const uint2 scale = element<uint2>(plane, g * kTilePairs + pair);
        uint2 offset{};
        if constexpr (kOwnOffset) {
            offset = element<uint2>(plane, kLanes + g * kTilePairs + pair);
        } else if constexpr (kZero != 0) {
            const uint32_t factor = constant_halves(-static_cast<float>(kZero));
            offset = {fma_halves(scale.x, factor, 0), fma_halves(scale.y, factor, 0)};
        }
        return {{scale.x, scale.y}, {scale.x, scale.y}, {offset.x, offset.y}};
    }
};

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
                row.x * static_cast<float>(fields.x >> (8 * i) & 255);
            result.offset[i / 2][i % 2] = -row.y * static_cast<float>(fields.y >> (8 * i) & 255);
        }
        return result;
    }

    static SI_DEVICE_FN HalfScales half_scales(const uint8_t* plane, uint32_t g, uint32_t pair) {
        const uint2 fields = element<uint2>(plane, g * kTilePairs + pair);
        const uint2 rows = element<uint2>(plane + kRowScales, g);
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

struct Q6KBlocks {
    using Codes = Codes6;
    static constexpr bool kQuantised = true;
    static constexpr bool kHasOffset = false;
    static constexpr bool kSplitScales = true;
    static constexpr uint32_t kRowScales = kLanes * sizeof(uint2);

    static SI_DEVICE_FN uint32_t code(const uint8_t* block, uint32_t i) {
        const uint32_t low = block[i / 128 * 64 + i % 64] >> (i / 64 % 2 * 4) & 15;
        const uint32_t high = block[128 + i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3;
        return ((low | high << 4) ^ 32) << 2;
    }

    static SI_DEVICE_FN void store_scales(uint8_t* plane, uint32_t g, uint32_t pair,
                                          const PairBlocks& blocks) {
        const auto row = [&](uint32_t half) {
            const uint8_t* bytes = blocks[half][0] + 192 + 4 * pair;
            return file_half(bytes) | file_half(bytes + 2) << 16;
        };
        element<uint2>(plane, g * kTilePairs + pair) = {row(0), row(1)};
        if (pair == 0) {
            element<uint32_t>(plane + kRowScales, g) =
                file_half(blocks[0][0] + 208) | file_half(blocks[1][0] + 208) << 16;
        }
    }

    static SI_DEVICE_FN PairScales scales(const uint8_t* plane, uint32_t g, uint32_t pair) {
        const uint2 fields = element<uint2>(plane, g * kTilePairs + pair);
        const float2 rows = unpack_halves(element<uint32_t>(plane + kRowScales, g));
        PairScales result{};
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            const uint32_t bytes = (i < 2 ? fields.x : fields.y) >> (i % 2 * 16);
            const float row = i < 2 ? rows.x : rows.y;
            result.lower[i / 2][i % 2] = row * static_cast<float>(static_cast<int8_t>(bytes));
            result.upper[i / 2][i % 2] = row * static_cast<float>(static_cast<int8_t>(bytes >> 8));
        }
        return result;
    }

    static SI_DEVICE_FN HalfScales half_scales(const uint8_t* plane, uint32_t g, uint32_t pair) {
        const uint2 fields = element<uint2>(plane, g * kTilePairs + pair);
        const uint32_t rows = element<uint32_t>(plane + kRowScales, g);
        HalfScales result{};
        SI_UNROLL
        for (uint32_t i = 0; i < 2; ++i) {
            const uint32_t bytes = i == 0 ? fields.x : fields.y;
            result.lower[i] =
                fma_halves(bytes_as_halves<true>(bytes, 0, 2), both_halves(rows, i), 0);
            result.upper[i] =
                fma_halves(bytes_as_halves<true>(bytes, 1, 3), both_halves(rows, i), 0);
        }
        return result;
    }
};

// ---- Float formats. A tile is a list of steps of 16 columns; `values` gives a lane's four pairs.

using StepValues = float2[4];

template <bool kBrain>
struct HalfFloats {
    static constexpr bool kQuantised = false;

    static SI_DEVICE_FN void values(const uint8_t* tile, uint32_t lane, uint32_t step,
                                    StepValues& pairs) {
        const uint4 packed = element<uint4>(tile, step * kLanes + lane);
        const uint32_t words[4] = {packed.x, packed.y, packed.z, packed.w};
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            pairs[i] = kBrain
                           ? float2{bits_float(words[i] << 16), bits_float(words[i] & 0xffff0000)}
                           : unpack_halves(words[i]);
        }
    }
};

struct FullFloats {
    static constexpr bool kQuantised = false;

    static SI_DEVICE_FN void values(const uint8_t* tile, uint32_t lane, uint32_t step,
                                    StepValues& pairs) {
        SI_UNROLL
        for (uint32_t i = 0; i < 2; ++i) {
            const float4 packed = element<float4>(tile, (step * 2 + i) * kLanes + lane);
            pairs[2 * i] = {packed.x, packed.y};
            pairs[2 * i + 1] = {packed.z, packed.w};
        }
    }
};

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

template <class Visit>
SI_DEVICE_FN void with_format(uint32_t type, const Visit& visit) {
    switch (type) {
#define SI_CASE(name, ...) \
    case SI_TYPE_##name: visit(Format##name{}); break;
        SI_GPU_FORMATS(SI_CASE)
#undef SI_CASE
        default: break;
    }
}

// The A operands of four 16-bit matrix instructions, for columns 64 * index onwards of a tile.
template <class Format>
SI_DEVICE_FN void half_fragments(const uint8_t* tile, uint32_t lane, uint32_t index,
                                 uint32_t (&fragments)[4][4]) {
    if constexpr (Format::kQuantised) {
        using Codes = typename Format::Codes;
        PairCodes codes;
        Codes::load(tile, lane, index, codes);
        const HalfScales scales = Format::half_scales(tile + Codes::kBytes, lane / 4, index);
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
                fragments[step][i] = pack_halves(pairs[i].x, pairs[i].y);
            }
        }
    }
}

}  // namespace sparkinfer::gpu
