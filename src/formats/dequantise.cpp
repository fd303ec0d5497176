#include <cstring>

#include "formats/blocks.h"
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
        default: fail(SI_UNSUPPORTED, "cannot read weights of type ", static_cast<int>(type));
    }
}

}  // namespace sparkinfer
