// The planes of codes that quantised tiles open with.
//
// Such a tile has 8 blocks of 32 columns, in 4 pairs: a plane of codes, then one of scales.
// A block's codes unpack into four words of bytes: [2 * (column / 16) + row / 8].
// A weight is scale * code + offset.
#pragma once

#include "common/codebooks.h"
#include "gpu/kernels/wave.cuh"

namespace sparkinfer::gpu {

constexpr uint32_t kPairColumns = 2 * kBlock;

using PairCodes = uint32_t[2][4];

// Indexed [row / 8][block of the pair]; `upper` scales the block's second 16 columns. Those have
// an offset of their own only in a format with both split scales and offsets.
struct PairScales {
    float lower[2][2], upper[2][2], offset[2][2], upper_offset[2][2] = {};
};

// The same rounded to halves: a word holds the pair's two blocks.
struct HalfScales {
    uint32_t lower[2], upper[2], offset[2], upper_offset[2] = {};
};

// A normal number that a half holds exactly, twice over. It folds at compile time.
SI_DEVICE_FN uint32_t constant_halves(float value) {
    const uint32_t bits = float_bits(value);
    return ((bits >> 16 & 0x8000) | ((bits & 0x7fffffff) - (112U << 23)) >> 13) * 0x10001;
}

// The stored scales of a matrix, times its factor. A constant 1 costs nothing.
SI_DEVICE_FN uint32_t halves_times(uint32_t pair, float factor) {
    return factor == 1 ? pair : fma_halves(pair, pack_halves(factor, factor), 0);
}
SI_DEVICE_FN uint2 halves_times(uint2 pairs, float factor) {
    return {halves_times(pairs.x, factor), halves_times(pairs.y, factor)};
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

// Word i of lane t changes places with word t of lane i, within each four lanes.
SI_DEVICE_FN void transpose_quad(uint32_t (&words)[4]) {
    SI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
        const uint32_t distance = 1 + i / 2, first = i % 2 * (3 - distance);
        const bool later = (lane_index() & distance) != 0;
        uint32_t &low = words[first], &high = words[first + distance];
        const uint32_t other = shuffle_xor_bits(later ? low : high, distance);
        low = later ? other : low;
        high = later ? high : other;
    }
}

SI_DEVICE_FN uint32_t file_half(const uint8_t* bytes) {
    return bytes[0] | bytes[1] << 8;
}

// An unpacked byte is its code times kTopStep in rows 0 to 7, and times kBottomStep in the rest.

// A word has a block: its four words of codes, two bits apart.
struct Codes2 {
    static constexpr uint32_t kBytes = 1024;
    static constexpr bool kSigned = false;
    static constexpr uint32_t kTopStep = 1, kBottomStep = 4;

    static SI_DEVICE_FN void store(uint8_t* tile, uint32_t lane, uint32_t pair,
                                   const PairCodes& codes) {
        const auto join = [](const uint32_t(&words)[4]) {
            return words[0] | words[1] << 2 | words[2] << 4 | words[3] << 6;
        };
        element<uint2>(tile, pair * kLanes + lane) = {join(codes[0]), join(codes[1])};
    }

    static SI_DEVICE_FN void load(const uint8_t* tile, uint32_t lane, uint32_t pair,
                                  PairCodes& codes) {
        const uint2 packed = element<uint2>(tile, pair * kLanes + lane);
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            codes[i / 4][i % 4] =
                (i < 4 ? packed.x : packed.y) >> (i / 2 % 2 * 4) & 0x03030303U << (i % 2 * 2);
        }
    }
};

// Codes sit in the top of their bytes, which makes them signed for free. Each of three stored words
// has two of the pair's eight, and the last two fill their low bits.
struct Codes3 {
    static constexpr uint32_t kBytes = 1536;
    static constexpr bool kSigned = true;
    static constexpr uint32_t kTopStep = 32, kBottomStep = 32;

    static SI_DEVICE_FN void store(uint8_t* tile, uint32_t lane, uint32_t pair,
                                   const PairCodes& codes) {
        const uint32_t rest[3] = {
            codes[0][3] >> 6 & 0x03030303, codes[1][3] >> 6 & 0x03030303,
            (codes[0][3] >> 5 & 0x01010101) | (codes[1][3] >> 4 & 0x02020202)};
        SI_UNROLL
        for (uint32_t i = 0; i < 3; ++i) {
            element<uint32_t>(tile, (pair * 3 + i) * kLanes + lane) =
                codes[0][i] | codes[1][i] >> 3 | rest[i];
        }
    }

    static SI_DEVICE_FN void load(const uint8_t* tile, uint32_t lane, uint32_t pair,
                                  PairCodes& codes) {
        uint32_t words[3];
        SI_UNROLL
        for (uint32_t i = 0; i < 3; ++i) {
            words[i] = element<uint32_t>(tile, (pair * 3 + i) * kLanes + lane);
            codes[0][i] = words[i] & 0xe0e0e0e0;
            codes[1][i] = words[i] << 3 & 0xe0e0e0e0;
        }
        SI_UNROLL
        for (uint32_t block = 0; block < 2; ++block) {
            codes[block][3] =
                (words[block] << 6 & 0xc0c0c0c0) | (words[2] << (5 - block) & 0x20202020);
        }
    }
};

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

// The bytes that 16 codes stand for.
struct Levels {
    uint32_t words[4];
};

template <class Level>
SI_DEVICE_FN constexpr Levels levels_of(const Level& level) {
    Levels levels{};
    for (uint32_t i = 0; i < 16; ++i) levels.words[i / 4] |= (level(i) & 255U) << (i % 4 * 8);
    return levels;
}

// Eight nibbles become their levels: from each half of the table, and then from the right one.
SI_DEVICE_FN uint2 look_up(uint32_t nibbles, const Levels& levels) {
    const uint32_t within = nibbles & 0x77777777, which = (nibbles >> 1 & 0x44444444) | 0x32103210;
    const auto four = [&](uint32_t shift) {
        return select_bytes(select_bytes(levels.words[0], levels.words[1], within >> shift),
                            select_bytes(levels.words[2], levels.words[3], within >> shift),
                            which >> shift);
    };
    return {four(0), four(16)};
}

// The file's nibbles, which index Table::level. A word has 16 columns: the four nibbles of row g in
// the order of their bytes, then those of row g + 8.
template <class Table>
struct LevelCodes {
    static constexpr uint32_t kBytes = 2048;
    static constexpr bool kSigned = true;
    static constexpr uint32_t kTopStep = Table::kStep, kBottomStep = Table::kStep;

    static SI_DEVICE_FN void store(uint8_t* tile, uint32_t lane, uint32_t pair,
                                   const PairCodes& codes) {
        const auto join = [&](uint32_t block, uint32_t word) {
            const uint32_t top = codes[block][word], bottom = codes[block][word + 1];
            return pick_bytes(top | top >> 4, bottom | bottom >> 4, 0x6420);
        };
        element<uint4>(tile, pair * kLanes + lane) = {join(0, 0), join(0, 2), join(1, 0),
                                                      join(1, 2)};
    }

    static SI_DEVICE_FN uint4 nibbles(const uint8_t* tile, uint32_t lane, uint32_t pair) {
        return element<uint4>(tile, pair * kLanes + lane);
    }

    static SI_DEVICE_FN void load(const uint8_t* tile, uint32_t lane, uint32_t pair,
                                  PairCodes& codes) {
        constexpr Levels kLevels = levels_of([](uint32_t code) { return Table::level(code); });
        const uint4 packed = nibbles(tile, lane, pair);
        const uint32_t words[4] = {packed.x, packed.y, packed.z, packed.w};
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            const uint2 rows = look_up(words[i], kLevels);
            codes[i / 2][i % 2 * 2] = rows.x;
            codes[i / 2][i % 2 * 2 + 1] = rows.y;
        }
    }
};

struct Iq4Table {
    static constexpr uint32_t kStep = 1;
    static SI_DEVICE_FN constexpr int level(uint32_t code) { return codebooks::kIq4Levels[code]; }
};

struct E2m1Table {
    static constexpr uint32_t kStep = 2;
    static SI_DEVICE_FN constexpr int level(uint32_t code) { return codebooks::kDoubledE2m1[code]; }
};

template <class Codes>
SI_LAYOUT float code_unit(uint32_t half) {
    return 1.0F / static_cast<float>(half == 0 ? Codes::kTopStep : Codes::kBottomStep);
}

// The file's blocks that hold a pair, indexed [row / 8][block of the pair].
using PairBlocks = const uint8_t* [2][2];

}  // namespace sparkinfer::gpu
