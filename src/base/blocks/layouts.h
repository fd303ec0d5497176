// The block layouts of the weight types. A block may be at any even address, and one of MXFP4 at
// any at all. 16-bit fields named `scale`, `offset` and `min_scale` are F16.
#pragma once

#include <cstdint>

namespace sparkinfer {

constexpr uint32_t kSmallBlock = 32;
constexpr uint32_t kMediumBlock = 64;
constexpr uint32_t kLargeBlock = 256;

// scale * code
struct BlockQ8_0 {
    uint16_t scale;
    int8_t codes[32];
};

// scale * (code - 8). In all four small 4- and 5-bit types byte i holds values i and i + 16.
struct BlockQ4_0 {
    uint16_t scale;
    uint8_t codes[16];
};

// scale * code + offset
struct BlockQ4_1 {
    uint16_t scale, offset;
    uint8_t codes[16];
};

// scale * (code - 16). Bit i of `high` is the fifth bit of value i.
struct BlockQ5_0 {
    uint16_t scale;
    uint8_t high[4];
    uint8_t codes[16];
};

// scale * code + offset
struct BlockQ5_1 {
    uint16_t scale, offset;
    uint8_t high[4];
    uint8_t codes[16];
};

// scale * s * code - min_scale * m, with a 6-bit s and m for each group of 32 values.
// Each run of 32 bytes holds one group in its low nibbles and the next in its high ones.
struct BlockQ4_K {
    uint16_t scale, min_scale;
    uint8_t groups[12];
    uint8_t codes[128];
};

// As Q4_K. Bit j of high[i] is the fifth bit of value i of group j.
struct BlockQ5_K {
    uint16_t scale, min_scale;
    uint8_t groups[12];
    uint8_t high[32];
    uint8_t codes[128];
};

// scale * groups[i / 16] * (code - 32). Each half of the block has 64 bytes of `codes` (low nibbles
// first) and 32 bytes of `high` (two bits a value, 32 values to each pair of bits).
struct BlockQ6_K {
    uint8_t codes[128];
    uint8_t high[64];
    int8_t groups[16];
    uint16_t scale;
};

struct GroupScale {
    uint8_t scale, min;
};

// The s and m of one of the eight groups of a Q4_K or Q5_K block.
constexpr GroupScale group_scale(const uint8_t (&groups)[12], uint32_t group) {
    if (group < 4) {
        return {static_cast<uint8_t>(groups[group] & 63),
                static_cast<uint8_t>(groups[group + 4] & 63)};
    }
    return {static_cast<uint8_t>((groups[group + 4] & 15) | (groups[group - 4] >> 6 << 4)),
            static_cast<uint8_t>((groups[group + 4] >> 4) | (groups[group] >> 6 << 4))};
}

// scale * s * code - min_scale * m, with s in the low nibble and m in the high one for each group
// of 16 values. Each run of 32 bytes holds 128 values, 32 to each pair of bits.
struct BlockQ2_K {
    uint8_t groups[16];
    uint8_t codes[64];
    uint16_t scale, min_scale;
};

// scale * (s - 32) * (code - 4), in groups of 16. `codes` is as in Q2_K and `high` as in Q5_K.
// Group j has its low four bits in groups[j % 8] and its high two in groups_high[j % 4].
struct BlockQ3_K {
    uint8_t high[32];
    uint8_t codes[64];
    uint8_t groups[8], groups_high[4];
    uint16_t scale;
};

// The remaining IQ and FP4 types look their codes up in common/codebooks.h. Unless a type says
// otherwise, a field lists its numbers from the lowest bits on, and a set sign bit is a minus.

// scale * kIq4Levels[code], packed as Q4_0.
struct BlockIq4Nl {
    uint16_t scale;
    uint8_t codes[16];
};

// scale * (s - 32) * kIq4Levels[code], in groups of 32 that are each packed as Q4_0.
struct BlockIq4Xs {
    uint16_t scale;
    uint8_t groups_high[2], groups[4];  // two and four bits of each s
    uint8_t codes[128];
};

// 2^(exponent - 127) * the E2M1 code, packed as Q4_0.
struct BlockMxfp4 {
    uint8_t exponent;
    uint8_t codes[16];
};

// groups[i / 16] * the E2M1 code. The scales are unsigned E4M3, and 0x7f stands for 0. Byte j of a
// group's eight holds its values j and j + 8.
struct BlockNvfp4 {
    uint8_t groups[4];
    uint8_t codes[32];
};

// scale * (2s + 1) * (level +- 1/8). Each 32 values have a word of `groups`: three more bits for
// each of their four entries, three bits of s, and the sign of the eighth.
struct BlockIq1S {
    uint16_t scale;
    uint8_t entries[32];
    uint16_t groups[8];
};

// As IQ1_S, with a nibble of `high` for each entry: three more bits and the sign of the eighth.
// Each word of `groups` has the s of four groups of 16, and then a nibble of the F16 scale.
struct BlockIq1M {
    uint8_t entries[32];
    uint8_t high[16];
    uint16_t groups[4];
};

// scale * (2s + 1) / 8 * +-level. A `tail` has seven signs for each entry, and four bits of s.
struct BlockIq2Xxs {
    uint16_t scale;
    struct {
        uint8_t entries[4], tail[4];
    } groups[8];
};

// As IQ2_XXS, with a 4-bit s for each 16 values. An entry has nine bits, and then its seven signs.
struct BlockIq2Xs {
    uint16_t scale;
    uint16_t entries[32];
    uint8_t groups[8];
};

// As IQ2_XS, with every sign stored and two `high` bits for each entry.
struct BlockIq2S {
    uint16_t scale;
    uint8_t entries[32], signs[32], high[8], groups[8];
};

// scale * (2s + 1) / 4 * +-level, in entries of four values. Tails are as in IQ2_XXS.
struct BlockIq3Xxs {
    uint16_t scale;
    uint8_t entries[64];
    uint8_t tails[8][4];
};

// scale * (2s + 1) * +-level, with one `high` bit for each entry and a 4-bit s for each 32 values.
struct BlockIq3S {
    uint16_t scale;
    uint8_t entries[64], high[8], signs[32], groups[4];
};

// scale * the E4M3 code, which is never one of the two NaNs.
struct BlockFp8 {
    float scale;
    uint8_t codes[64];
};

// scale * code + offset for each half of the block, in the basis of common/rotation.h. Byte i holds
// values 2i and 2i + 1.
struct BlockMq4V2 {
    struct {
        uint16_t scale, offset;
    } halves[2];
    uint8_t codes[128];
};

}  // namespace sparkinfer
