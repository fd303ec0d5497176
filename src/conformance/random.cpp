#include "conformance/random.h"

#include <cmath>
#include <cstring>

#include "blocks/blocks.h"

namespace sparkinfer::conformance {
namespace {

template <class Block>
void set_scales(Random& random, Block& block, float scale, float middle) {
    const float centre = scale * middle * random.between(0.8F, 1.2F);
    block.scale = f32_to_f16(scale);
    if constexpr (requires { block.offset; }) block.offset = f32_to_f16(-centre);
    if constexpr (requires { block.min_scale; }) block.min_scale = f32_to_f16(centre);
}

void set_scales(Random& random, BlockMq4V2& block, float scale, float middle) {
    for (auto& half : block.halves)
        set_scales(random, half, scale * random.between(0.7F, 1.3F), middle);
}

void set_scales(Random& /*random*/, BlockIq1M& block, float scale, float /*middle*/) {
    for (uint32_t i = 0; i < 4; ++i) {
        block.groups[i] = (block.groups[i] & 0xfff) | (f32_to_f16(scale) >> 4 * i & 15) << 12;
    }
}

void set_scales(Random& random, BlockMxfp4& block, float scale, float /*middle*/) {
    block.exponent =
        static_cast<uint8_t>(127 + std::ilogb(scale) + static_cast<int>(random.below(2)));
}

// Long rows get subnormal scales.
void set_scales(Random& random, BlockNvfp4& block, float scale, float /*middle*/) {
    for (uint8_t& group : block.groups) {
        group = static_cast<uint8_t>(
            f32_to_f16(std::abs(scale) * random.between(0.6F, 1.6F) / 256) >> 7);
    }
}

void set_scales(Random& /*random*/, BlockFp8& block, float scale, float /*middle*/) {
    block.scale = scale;
    for (uint8_t& code : block.codes) code -= is_e4m3_nan(code) ? 1 : 0;
}

// `spread` is the values' root mean square at a scale of 1, and `middle` the middle code.
template <class Block>
void fill_blocks(Random& random, std::span<std::byte> data, float size, float spread,
                 float middle = 0) {
    for (size_t offset = 0; offset < data.size(); offset += sizeof(Block)) {
        uint64_t words[(sizeof(Block) + 7) / 8];
        for (uint64_t& word : words) word = random.bits();
        Block block;
        std::memcpy(&block, words, sizeof block);
        const float sign = random.below(2) == 0 ? 1 : -1;
        set_scales(random, block, sign * random.between(0.5F, 1.5F) * size / spread, middle);
        std::memcpy(&data[offset], &block, sizeof block);
    }
}

void fill_floats(Random& random, std::span<std::byte> data, float size, const si_weight& shape) {
    std::vector<float> row(shape.columns);
    for (size_t offset = 0; offset < data.size(); offset += row_bytes(shape.type, shape.columns)) {
        for (float& value : row) value = size * random.bell();
        quantise_row(shape.type, row.data(), &data[offset], row.size());
    }
}

}  // namespace

void fill_activations(Random& random, std::span<float> row) {
    float magnitude = 1;
    for (size_t i = 0; i < row.size(); ++i) {
        if (i % kSmallBlock == 0) magnitude = random.between(0.4F, 1.5F);
        row[i] = magnitude * random.bell();
    }
}

std::vector<std::byte> random_matrix(Random& random, const si_weight& shape, float length) {
    std::vector<std::byte> data(weight_bytes(shape));
    const float size = length / std::sqrt(static_cast<float>(shape.columns));
    switch (shape.type) {
        case SI_TYPE_Q4_0: fill_blocks<BlockQ4_0>(random, data, size, 4.6F); break;
        case SI_TYPE_Q4_1: fill_blocks<BlockQ4_1>(random, data, size, 4.6F, 7.5F); break;
        case SI_TYPE_Q5_0: fill_blocks<BlockQ5_0>(random, data, size, 9.2F); break;
        case SI_TYPE_Q5_1: fill_blocks<BlockQ5_1>(random, data, size, 9.2F, 15.5F); break;
        case SI_TYPE_Q8_0: fill_blocks<BlockQ8_0>(random, data, size, 74); break;
        case SI_TYPE_Q4_K: fill_blocks<BlockQ4_K>(random, data, size, 260, 7.5F); break;
        case SI_TYPE_Q5_K: fill_blocks<BlockQ5_K>(random, data, size, 530, 15.5F); break;
        case SI_TYPE_Q6_K: fill_blocks<BlockQ6_K>(random, data, size, 1370); break;
        case SI_TYPE_Q2_K: fill_blocks<BlockQ2_K>(random, data, size, 15, 1.5F); break;
        case SI_TYPE_Q3_K: fill_blocks<BlockQ3_K>(random, data, size, 43); break;
        case SI_TYPE_IQ1_S: fill_blocks<BlockIq1S>(random, data, size, 7.5F); break;
        case SI_TYPE_IQ1_M: fill_blocks<BlockIq1M>(random, data, size, 7.5F); break;
        case SI_TYPE_IQ2_XXS: fill_blocks<BlockIq2Xxs>(random, data, size, 52); break;
        case SI_TYPE_IQ2_XS: fill_blocks<BlockIq2Xs>(random, data, size, 55); break;
        case SI_TYPE_IQ2_S: fill_blocks<BlockIq2S>(random, data, size, 57); break;
        case SI_TYPE_IQ3_XXS: fill_blocks<BlockIq3Xxs>(random, data, size, 150); break;
        case SI_TYPE_IQ3_S: fill_blocks<BlockIq3S>(random, data, size, 140); break;
        case SI_TYPE_IQ4_NL: fill_blocks<BlockIq4Nl>(random, data, size, 67); break;
        case SI_TYPE_IQ4_XS: fill_blocks<BlockIq4Xs>(random, data, size, 1240); break;
        case SI_TYPE_MXFP4: fill_blocks<BlockMxfp4>(random, data, size, 2.9F); break;
        case SI_TYPE_NVFP4: fill_blocks<BlockNvfp4>(random, data, size, 2.9F); break;
        case SI_TYPE_FP8: fill_blocks<BlockFp8>(random, data, size, 100); break;
        case SI_TYPE_MQ4V2: fill_blocks<BlockMq4V2>(random, data, size, 4.6F, 7.5F); break;
        case SI_TYPE_F32:
        case SI_TYPE_F16:
        case SI_TYPE_BF16: fill_floats(random, data, size, shape); break;
    }
    return data;
}

}  // namespace sparkinfer::conformance
