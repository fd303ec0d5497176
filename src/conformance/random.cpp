#include "conformance/random.h"

#include <cmath>
#include <cstring>

#include "formats/blocks.h"

namespace sparkinfer::conformance {
namespace {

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
        const float scale = sign * random.between(0.5F, 1.5F) * size / spread;
        const float centre = scale * middle * random.between(0.8F, 1.2F);
        block.scale = f32_to_f16(scale);
        if constexpr (requires { block.offset; }) block.offset = f32_to_f16(-centre);
        if constexpr (requires { block.min_scale; }) block.min_scale = f32_to_f16(centre);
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

std::vector<std::byte> random_matrix(Random& random, const si_weight& shape) {
    std::vector<std::byte> data(weight_bytes(shape));
    const float size = 1 / std::sqrt(static_cast<float>(shape.columns));
    switch (shape.type) {
        case SI_TYPE_Q4_0: fill_blocks<BlockQ4_0>(random, data, size, 4.6F); break;
        case SI_TYPE_Q4_1: fill_blocks<BlockQ4_1>(random, data, size, 4.6F, 7.5F); break;
        case SI_TYPE_Q5_0: fill_blocks<BlockQ5_0>(random, data, size, 9.2F); break;
        case SI_TYPE_Q5_1: fill_blocks<BlockQ5_1>(random, data, size, 9.2F, 15.5F); break;
        case SI_TYPE_Q8_0: fill_blocks<BlockQ8_0>(random, data, size, 74); break;
        case SI_TYPE_Q4_K: fill_blocks<BlockQ4_K>(random, data, size, 260, 7.5F); break;
        case SI_TYPE_Q5_K: fill_blocks<BlockQ5_K>(random, data, size, 530, 15.5F); break;
        case SI_TYPE_Q6_K: fill_blocks<BlockQ6_K>(random, data, size, 1370); break;
        default: break;
        case SI_TYPE_F32:
        case SI_TYPE_F16:
        case SI_TYPE_BF16: fill_floats(random, data, size, shape); break;
    }
    return data;
}

}  // namespace sparkinfer::conformance
