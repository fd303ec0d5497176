// The weight types: their block layouts, and conversion to and from F32.
// Blocks need only an even address. Fields named `scale`, `offset` and `min_scale` are F16.
#pragma once

#include <cstddef>
#include <cstdint>

#include "formats/half.h"
#include "plan.h"

namespace sparkinfer {

constexpr uint32_t kSmallBlock = 32;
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

struct TypeTraits {
    si_type type;
    const char* name;
    uint32_t block_values, block_bytes;
};

inline constexpr TypeTraits kTypes[] = {
    {SI_TYPE_F32, "F32", 1, 4},
    {SI_TYPE_F16, "F16", 1, 2},
    {SI_TYPE_BF16, "BF16", 1, 2},
    {SI_TYPE_Q4_0, "Q4_0", kSmallBlock, sizeof(BlockQ4_0)},
    {SI_TYPE_Q4_1, "Q4_1", kSmallBlock, sizeof(BlockQ4_1)},
    {SI_TYPE_Q5_0, "Q5_0", kSmallBlock, sizeof(BlockQ5_0)},
    {SI_TYPE_Q5_1, "Q5_1", kSmallBlock, sizeof(BlockQ5_1)},
    {SI_TYPE_Q8_0, "Q8_0", kSmallBlock, sizeof(BlockQ8_0)},
    {SI_TYPE_Q4_K, "Q4_K", kLargeBlock, sizeof(BlockQ4_K)},
    {SI_TYPE_Q5_K, "Q5_K", kLargeBlock, sizeof(BlockQ5_K)},
    {SI_TYPE_Q6_K, "Q6_K", kLargeBlock, sizeof(BlockQ6_K)},
};

// Null for a GGUF type number that is not an si_type.
constexpr const TypeTraits* find_type(uint32_t number) {
    for (const TypeTraits& traits : kTypes) {
        if (static_cast<uint32_t>(traits.type) == number) return &traits;
    }
    return nullptr;
}

constexpr const char* type_name(si_type type) {
    return find_type(type)->name;
}
constexpr uint32_t block_values(si_type type) {
    return find_type(type)->block_values;
}
constexpr uint32_t block_bytes(si_type type) {
    return find_type(type)->block_bytes;
}
constexpr bool is_quantised(si_type type) {
    return block_values(type) > 1;
}

// Here and below, `columns` is a multiple of the type's block.
constexpr uint64_t row_bytes(si_type type, uint64_t columns) {
    return columns / block_values(type) * block_bytes(type);
}

constexpr uint64_t weight_bytes(const si_weight& weight) {
    return row_bytes(weight.type, weight.columns) * weight.rows * weight.slabs;
}

void dequantise_row(si_type type, const void* row, float* values, size_t columns);

// Writes Q8_0, Q4_K or one of the float types; any other type is an error. So is, for the first
// two, a value that is not finite or is too large for an F16 block scale.
void quantise_row(si_type type, const float* values, void* row, size_t columns);

}  // namespace sparkinfer
