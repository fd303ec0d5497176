#include <bit>
#include <cstring>

#include "blocks/blocks.h"
#include "common/codebooks.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

// The unsigned codes of the four small types with packed nibbles.
template <class Block>
void unpack_small(const Block& block, int (&codes)[kSmallBlock]) {
    for (size_t i = 0; i < 16; ++i) {
        codes[i] = block.codes[i] & 15;
        codes[i + 16] = block.codes[i] >> 4;
    }
    if constexpr (requires { block.high; }) {
        for (size_t i = 0; i < kSmallBlock; ++i)
            codes[i] |= ((block.high[i / 8] >> i % 8) & 1) << 4;
    }
}

template <class Block>
void decode_small(const Block& block, float* values) {
    int codes[kSmallBlock];
    unpack_small(block, codes);
    const float scale = f16_to_f32(block.scale);
    if constexpr (requires { block.offset; }) {
        const float offset = f16_to_f32(block.offset);
        for (size_t i = 0; i < kSmallBlock; ++i) {
            values[i] = scale * static_cast<float>(codes[i]) + offset;
        }
    } else {
        constexpr int kZero = requires {
            block.high;
        }
        ? 16 : 8;
        for (size_t i = 0; i < kSmallBlock; ++i) {
            values[i] = scale * static_cast<float>(codes[i] - kZero);
        }
    }
}

void decode_q8_0(const BlockQ8_0& block, float* values) {
    const float scale = f16_to_f32(block.scale);
    for (size_t i = 0; i < kSmallBlock; ++i) values[i] = scale * static_cast<float>(block.codes[i]);
}

// Q4_K and Q5_K.
template <class Block>
void decode_grouped(const Block& block, float* values) {
    for (uint32_t group = 0; group < 8; ++group, values += 32) {
        const GroupScale factors = group_scale(block.groups, group);
        const float step = f16_to_f32(block.scale) * static_cast<float>(factors.scale);
        const float min = f16_to_f32(block.min_scale) * static_cast<float>(factors.min);
        const uint8_t* run = block.codes + size_t{group} / 2 * 32;
        for (size_t i = 0; i < 32; ++i) {
            int code = (run[i] >> (group % 2 * 4)) & 15;
            if constexpr (requires { block.high; }) code |= ((block.high[i] >> group) & 1) << 4;
            values[i] = step * static_cast<float>(code) - min;
        }
    }
}

void decode_q6_k(const BlockQ6_K& block, float* values) {
    for (size_t first = 0; first < kLargeBlock; first += 16) {
        const int8_t group_scale = block.groups[first / 16];
        const float step = f16_to_f32(block.scale) * static_cast<float>(group_scale);
        const uint8_t* low = block.codes + first / 128 * 64 + first % 64;
        const uint8_t* high = block.high + first / 128 * 32 + first % 32;
        for (size_t i = 0; i < 16; ++i) {
            const int code = ((low[i] >> (first / 64 % 2 * 4)) & 15) |
                             ((high[i] >> (first / 32 % 4 * 2)) & 3) << 4;
            values[first + i] = step * static_cast<float>(code - 32);
        }
    }
}

// Number `index` of `Bits` bits, in a field whose runs of `Run` bytes fill their low bits first.
template <uint32_t Bits, uint32_t Run = 1>
int number(const uint8_t* field, uint32_t index) {
    constexpr uint32_t kPerByte = 8 / Bits;
    const uint8_t byte = field[index / (kPerByte * Run) * Run + index % Run];
    return byte >> (index / Run % kPerByte * Bits) & ((1 << Bits) - 1);
}

float times(float scale, int factor) {
    return scale * static_cast<float>(factor);
}

float value_of(const BlockQ2_K& block, uint32_t i) {
    const int group = block.groups[i / 16];
    return times(times(f16_to_f32(block.scale), group & 15), number<2, 32>(block.codes, i)) -
           times(f16_to_f32(block.min_scale), group >> 4);
}

float value_of(const BlockQ3_K& block, uint32_t i) {
    const int group = number<4, 8>(block.groups, i / 16) | number<2, 4>(block.groups_high, i / 16)
                                                               << 4;
    const int code = number<2, 32>(block.codes, i) | number<1, 32>(block.high, i) << 2;
    return times(times(f16_to_f32(block.scale), group - 32), code - 4);
}

float value_of(const BlockIq4Nl& block, uint32_t i) {
    return times(f16_to_f32(block.scale), codebooks::kIq4Levels[number<4, 16>(block.codes, i)]);
}

float value_of(const BlockIq4Xs& block, uint32_t i) {
    const int group = number<4>(block.groups, i / 32) | number<2>(block.groups_high, i / 32) << 4;
    return times(times(f16_to_f32(block.scale), group - 32),
                 codebooks::kIq4Levels[number<4, 16>(block.codes, i)]);
}

float value_of(const BlockMxfp4& block, uint32_t i) {
    const uint32_t exponent = block.exponent;
    const auto half =
        std::bit_cast<float>(exponent < 2 ? 0x200000U << exponent : (exponent - 1) << 23);
    return times(half, codebooks::kDoubledE2m1[number<4, 16>(block.codes, i)]);
}

float value_of(const BlockNvfp4& block, uint32_t i) {
    const uint8_t group = block.groups[i / 16];
    const float half = group == 0x7f ? 0 : e4m3_to_f32(group & 0x7f) / 2;
    return times(half, codebooks::kDoubledE2m1[number<4, 8>(block.codes, i)]);
}

float value_of(const BlockFp8& block, uint32_t i) {
    return block.scale * e4m3_to_f32(block.codes[i]);
}

float value_of(const BlockMq4V2& block, uint32_t i) {
    const auto& half = block.halves[i / 128];
    return times(f16_to_f32(half.scale), number<4>(block.codes, i)) + f16_to_f32(half.offset);
}

// In the rest, `i` is still the value's place in its block, and `group` is the s of layouts.h.
float grid_step(uint16_t scale, uint32_t group) {
    return f16_to_f32(scale) * static_cast<float>(2 * group + 1);
}

float iq1_level(uint32_t entry, uint32_t i, bool lowered) {
    const int8_t level = codebooks::kIq1Levels[codebooks::kIq1Grid[entry] >> (i % 8 * 2) & 3];
    return static_cast<float>(level) + (lowered ? -0.125F : 0.125F);
}

float value_of(const BlockIq1S& block, uint32_t i) {
    const uint32_t word = block.groups[i / 32];
    const uint32_t entry = block.entries[i / 8] | (word >> (i / 8 % 4 * 3) & 7) << 8;
    return grid_step(block.scale, word >> 12 & 7) * iq1_level(entry, i, word >> 15 != 0);
}

float value_of(const BlockIq1M& block, uint32_t i) {
    uint16_t scale = 0;
    for (uint32_t word = 0; word < 4; ++word) scale |= block.groups[word] >> 12 << 4 * word;
    const int high = number<4>(block.high, i / 8);
    return grid_step(scale, block.groups[i / 64] >> (i / 16 % 4 * 3) & 7) *
           iq1_level(block.entries[i / 8] | (high & 7) << 8, i, high >= 8);
}

float with_sign(int8_t level, uint32_t eight_signs, uint32_t i) {
    return static_cast<float>((eight_signs >> i % 8 & 1) != 0 ? -level : level);
}

float iq2_level(uint16_t entry, uint32_t signs, uint32_t i) {
    return with_sign(codebooks::kIq2Levels[entry >> (i % 8 * 2) & 3], signs, i) / 8;
}

float iq3_level(const int8_t (&levels)[8], uint16_t entry, uint32_t signs, uint32_t i) {
    return with_sign(levels[entry >> (i % 4 * 4) & 7], signs, i);
}

uint32_t tail_signs(const uint8_t (&tail)[4], uint32_t i) {
    return codebooks::complete_signs(std::bit_cast<uint32_t>(tail) >> (i / 8 % 4 * 7) & 127);
}

float value_of(const BlockIq2Xxs& block, uint32_t i) {
    const auto& group = block.groups[i / 32];
    return grid_step(block.scale, group.tail[3] >> 4) *
           iq2_level(codebooks::kIq2XxsGrid[group.entries[i / 8 % 4]], tail_signs(group.tail, i),
                     i);
}

float value_of(const BlockIq2Xs& block, uint32_t i) {
    const uint32_t word = block.entries[i / 8];
    return grid_step(block.scale, number<4>(block.groups, i / 16)) *
           iq2_level(codebooks::kIq2XsGrid[word & 511], codebooks::complete_signs(word >> 9), i);
}

float value_of(const BlockIq2S& block, uint32_t i) {
    const int entry = block.entries[i / 8] | number<2>(block.high, i / 8) << 8;
    return grid_step(block.scale, number<4>(block.groups, i / 16)) *
           iq2_level(codebooks::kIq2SGrid[entry], block.signs[i / 8], i);
}

float value_of(const BlockIq3Xxs& block, uint32_t i) {
    const auto& tail = block.tails[i / 32];
    const uint16_t entry = codebooks::kIq3XxsGrid[block.entries[i / 4]];
    return grid_step(block.scale, tail[3] >> 4) / 4 *
           iq3_level(codebooks::kIq3XxsLevels, entry, tail_signs(tail, i), i);
}

float value_of(const BlockIq3S& block, uint32_t i) {
    const int entry = block.entries[i / 4] | number<1>(block.high, i / 4) << 8;
    return grid_step(block.scale, number<4>(block.groups, i / 32)) *
           iq3_level(codebooks::kIq3SLevels, codebooks::kIq3SGrid[entry], block.signs[i / 8], i);
}

template <class Block, uint32_t Values>
[[gnu::flatten]] void decode_each(const Block& block, float* values) {
    for (uint32_t i = 0; i < Values; ++i) values[i] = value_of(block, i);
}

// Blocks are copied out, so a row may be at any address.
template <class Block, size_t Values, auto Decode>
void decode_blocks(const void* row, float* values, size_t columns) {
    for (size_t i = 0; i < columns / Values; ++i) {
        Block block;
        std::memcpy(&block, static_cast<const uint8_t*>(row) + i * sizeof(Block), sizeof(Block));
        Decode(block, values + i * Values);
    }
}

template <class Block>
constexpr auto kDecodeSmall = decode_blocks<Block, kSmallBlock, decode_small<Block>>;
template <class Block>
constexpr auto kDecodeGrouped = decode_blocks<Block, kLargeBlock, decode_grouped<Block>>;

template <class Block, uint32_t Values = kLargeBlock>
constexpr auto kDecodeEach = decode_blocks<Block, Values, decode_each<Block, Values>>;

void decode_f16(uint16_t half, float* value) {
    *value = f16_to_f32(half);
}
void decode_bf16(uint16_t half, float* value) {
    *value = bf16_to_f32(half);
}

}  // namespace

void dequantise_row(si_type type, const void* row, float* values, size_t columns) {
    switch (type) {
        case SI_TYPE_F32: std::memcpy(values, row, columns * sizeof(float)); return;
        case SI_TYPE_F16: return decode_blocks<uint16_t, 1, decode_f16>(row, values, columns);
        case SI_TYPE_BF16: return decode_blocks<uint16_t, 1, decode_bf16>(row, values, columns);
        case SI_TYPE_Q4_0: return kDecodeSmall<BlockQ4_0>(row, values, columns);
        case SI_TYPE_Q4_1: return kDecodeSmall<BlockQ4_1>(row, values, columns);
        case SI_TYPE_Q5_0: return kDecodeSmall<BlockQ5_0>(row, values, columns);
        case SI_TYPE_Q5_1: return kDecodeSmall<BlockQ5_1>(row, values, columns);
        case SI_TYPE_Q8_0:
            return decode_blocks<BlockQ8_0, kSmallBlock, decode_q8_0>(row, values, columns);
        case SI_TYPE_Q4_K: return kDecodeGrouped<BlockQ4_K>(row, values, columns);
        case SI_TYPE_Q5_K: return kDecodeGrouped<BlockQ5_K>(row, values, columns);
        case SI_TYPE_Q6_K:
            return decode_blocks<BlockQ6_K, kLargeBlock, decode_q6_k>(row, values, columns);
        case SI_TYPE_Q2_K: return kDecodeEach<BlockQ2_K>(row, values, columns);
        case SI_TYPE_Q3_K: return kDecodeEach<BlockQ3_K>(row, values, columns);
        case SI_TYPE_IQ1_S: return kDecodeEach<BlockIq1S>(row, values, columns);
        case SI_TYPE_IQ1_M: return kDecodeEach<BlockIq1M>(row, values, columns);
        case SI_TYPE_IQ2_XXS: return kDecodeEach<BlockIq2Xxs>(row, values, columns);
        case SI_TYPE_IQ2_XS: return kDecodeEach<BlockIq2Xs>(row, values, columns);
        case SI_TYPE_IQ2_S: return kDecodeEach<BlockIq2S>(row, values, columns);
        case SI_TYPE_IQ3_XXS: return kDecodeEach<BlockIq3Xxs>(row, values, columns);
        case SI_TYPE_IQ3_S: return kDecodeEach<BlockIq3S>(row, values, columns);
        case SI_TYPE_IQ4_NL: return kDecodeEach<BlockIq4Nl, kSmallBlock>(row, values, columns);
        case SI_TYPE_IQ4_XS: return kDecodeEach<BlockIq4Xs>(row, values, columns);
        case SI_TYPE_MXFP4: return kDecodeEach<BlockMxfp4, kSmallBlock>(row, values, columns);
        case SI_TYPE_NVFP4: return kDecodeEach<BlockNvfp4, kMediumBlock>(row, values, columns);
        case SI_TYPE_FP8: return kDecodeEach<BlockFp8, kMediumBlock>(row, values, columns);
        case SI_TYPE_MQ4V2: return kDecodeEach<BlockMq4V2>(row, values, columns);
        default: fail(SI_UNSUPPORTED, "cannot read weights of type ", static_cast<int>(type));
    }
}

}  // namespace sparkinfer
