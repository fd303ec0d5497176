// The weight types, and conversion to and from F32.
#pragma once

#include <cstddef>
#include <cstdint>

#include "blocks/half.h"
#include "blocks/layouts.h"
#include "plan.h"

namespace sparkinfer {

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
    {SI_TYPE_Q2_K, "Q2_K", kLargeBlock, sizeof(BlockQ2_K)},
    {SI_TYPE_Q3_K, "Q3_K", kLargeBlock, sizeof(BlockQ3_K)},
    {SI_TYPE_IQ1_S, "IQ1_S", kLargeBlock, sizeof(BlockIq1S)},
    {SI_TYPE_IQ1_M, "IQ1_M", kLargeBlock, sizeof(BlockIq1M)},
    {SI_TYPE_IQ2_XXS, "IQ2_XXS", kLargeBlock, sizeof(BlockIq2Xxs)},
    {SI_TYPE_IQ2_XS, "IQ2_XS", kLargeBlock, sizeof(BlockIq2Xs)},
    {SI_TYPE_IQ2_S, "IQ2_S", kLargeBlock, sizeof(BlockIq2S)},
    {SI_TYPE_IQ3_XXS, "IQ3_XXS", kLargeBlock, sizeof(BlockIq3Xxs)},
    {SI_TYPE_IQ3_S, "IQ3_S", kLargeBlock, sizeof(BlockIq3S)},
    {SI_TYPE_IQ4_NL, "IQ4_NL", kSmallBlock, sizeof(BlockIq4Nl)},
    {SI_TYPE_IQ4_XS, "IQ4_XS", kLargeBlock, sizeof(BlockIq4Xs)},
    {SI_TYPE_MXFP4, "MXFP4", kSmallBlock, sizeof(BlockMxfp4)},
    {SI_TYPE_NVFP4, "NVFP4", kMediumBlock, sizeof(BlockNvfp4)},
    {SI_TYPE_FP8, "FP8", kMediumBlock, sizeof(BlockFp8)},
    {SI_TYPE_MQ4V2, "MQ4V2", kLargeBlock, sizeof(BlockMq4V2)},
};

// Null for a number that is not an si_type.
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
constexpr bool has_blocks(si_type type) {
    return block_values(type) > 1;
}
// Whether its products take 8-bit inputs.
constexpr bool is_quantised(si_type type) {
    return has_blocks(type) && type != SI_TYPE_FP8;
}
// Whether its values, and so its inputs, are in the basis of common/rotation.h.
constexpr bool is_rotated(si_type type) {
    return type == SI_TYPE_MQ4V2;
}
constexpr bool is_gguf_type(si_type type) {
    return type < SI_TYPE_FP8;
}

// Here and below, `columns` is a multiple of the type's block.
constexpr uint64_t row_bytes(si_type type, uint64_t columns) {
    return columns / block_values(type) * block_bytes(type);
}

constexpr uint64_t weight_bytes(const si_weight& weight) {
    return row_bytes(weight.type, weight.columns) * weight.rows * weight.slabs;
}

// The values of a rotated type stay rotated.
void dequantise_row(si_type type, const void* row, float* values, size_t columns);

// Writes Q8_0, Q4_K, MQ4V2 (rotating first) or a type without blocks; any other is an error. So is,
// for the first three, a value that is not finite or is too large for an F16 block scale.
void quantise_row(si_type type, const float* values, void* row, size_t columns);

}  // namespace sparkinfer
