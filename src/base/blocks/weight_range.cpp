#include "blocks/weight_range.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "blocks/blocks.h"
#include "common/half_range.h"
#include "platform/parallel.h"

namespace sparkinfer {
namespace {

using Bytes = std::span<const uint8_t>;

// No code times its group's scale is larger, in any type with F16 block scales.
constexpr float kLargestMultiple = 4096;
constexpr float kLargestE2m1 = 6, kLargestE4m3 = 448;

// Magnitudes are compared as bits, which compilers can vectorise and which keeps a NaN.
template <class Block, class Magnitude>
auto largest_of(Bytes bytes, const Magnitude& magnitude) {
    decltype(magnitude(Block{})) largest = 0;
    for (size_t offset = 0; offset < bytes.size(); offset += sizeof(Block)) {
        Block block;
        std::memcpy(&block, bytes.data() + offset, sizeof block);
        largest = std::max(largest, magnitude(block));
    }
    return largest;
}

int16_t magnitude_of(uint16_t bits) {
    return static_cast<int16_t>(bits & 0x7fff);
}
int32_t magnitude_of(float value) {
    return std::bit_cast<int32_t>(value) & 0x7fffffff;
}

template <class Block>
int16_t largest_field(const Block& block) {
    if constexpr (requires { block.halves; }) {
        return std::max(largest_field(block.halves[0]), largest_field(block.halves[1]));
    } else if constexpr (requires { block.offset; }) {
        return std::max(magnitude_of(block.scale), magnitude_of(block.offset));
    } else if constexpr (requires { block.min_scale; }) {
        return std::max(magnitude_of(block.scale), magnitude_of(block.min_scale));
    } else if constexpr (requires { block.scale; }) {
        return magnitude_of(block.scale);
    } else {
        uint16_t scale = 0;
        for (uint32_t i = 0; i < 4; ++i) scale |= (block.groups[i] >> 12) << (4 * i);
        return magnitude_of(scale);
    }
}

// F16 scales give multiples of F16's own smallest step, so such a matrix is never too small.
template <class Block>
float bound_of_scaled(Bytes bytes) {
    const int16_t field =
        largest_of<Block>(bytes, [](const Block& block) { return largest_field(block); });
    return std::max(f16_to_f32(field) * kLargestMultiple, 1.0F);
}

// No value of these blocks is larger.
float bound_of(si_type type, Bytes bytes) {
    const auto itself = [](auto value) { return magnitude_of(value); };
    switch (type) {
        case SI_TYPE_F16: return 1;
        case SI_TYPE_F32: return std::bit_cast<float>(largest_of<float>(bytes, itself));
        case SI_TYPE_BF16: return bf16_to_f32(largest_of<uint16_t>(bytes, itself));
        case SI_TYPE_FP8: {
            const auto scale = [](const BlockFp8& block) { return magnitude_of(block.scale); };
            return kLargestE4m3 * std::bit_cast<float>(largest_of<BlockFp8>(bytes, scale));
        }
        case SI_TYPE_MXFP4: {
            const auto exponent = [](const BlockMxfp4& block) { return block.exponent; };
            return std::ldexp(kLargestE2m1, largest_of<BlockMxfp4>(bytes, exponent) - 127);
        }
        case SI_TYPE_NVFP4: {
            const auto scale = [](const BlockNvfp4& block) {
                int largest = 0;
                for (const int code : block.groups)
                    largest = std::max(largest, code == 0x7f ? 0 : code & 0x7f);
                return static_cast<uint8_t>(largest);
            };
            return kLargestE2m1 * e4m3_to_f32(largest_of<BlockNvfp4>(bytes, scale));
        }
        case SI_TYPE_Q4_0: return bound_of_scaled<BlockQ4_0>(bytes);
        case SI_TYPE_Q4_1: return bound_of_scaled<BlockQ4_1>(bytes);
        case SI_TYPE_Q5_0: return bound_of_scaled<BlockQ5_0>(bytes);
        case SI_TYPE_Q5_1: return bound_of_scaled<BlockQ5_1>(bytes);
        case SI_TYPE_Q8_0: return bound_of_scaled<BlockQ8_0>(bytes);
        case SI_TYPE_Q2_K: return bound_of_scaled<BlockQ2_K>(bytes);
        case SI_TYPE_Q3_K: return bound_of_scaled<BlockQ3_K>(bytes);
        case SI_TYPE_Q4_K: return bound_of_scaled<BlockQ4_K>(bytes);
        case SI_TYPE_Q5_K: return bound_of_scaled<BlockQ5_K>(bytes);
        case SI_TYPE_Q6_K: return bound_of_scaled<BlockQ6_K>(bytes);
        case SI_TYPE_IQ1_S: return bound_of_scaled<BlockIq1S>(bytes);
        case SI_TYPE_IQ1_M: return bound_of_scaled<BlockIq1M>(bytes);
        case SI_TYPE_IQ2_XXS: return bound_of_scaled<BlockIq2Xxs>(bytes);
        case SI_TYPE_IQ2_XS: return bound_of_scaled<BlockIq2Xs>(bytes);
        case SI_TYPE_IQ2_S: return bound_of_scaled<BlockIq2S>(bytes);
        case SI_TYPE_IQ3_XXS: return bound_of_scaled<BlockIq3Xxs>(bytes);
        case SI_TYPE_IQ3_S: return bound_of_scaled<BlockIq3S>(bytes);
        case SI_TYPE_IQ4_NL: return bound_of_scaled<BlockIq4Nl>(bytes);
        case SI_TYPE_IQ4_XS: return bound_of_scaled<BlockIq4Xs>(bytes);
        case SI_TYPE_MQ4V2: return bound_of_scaled<BlockMq4V2>(bytes);
    }
    return 1;
}

}  // namespace

void WeightRange::include(Bytes blocks) {
    const int32_t bound = magnitude_of(bound_of(weight_.type, blocks));
    for (int32_t seen = largest_; seen < bound && !largest_.compare_exchange_weak(seen, bound);) {
    }
}

float WeightRange::factor() const {
    const float bound = std::bit_cast<float>(largest_.load());
    float slab_factor = weight_.factors != nullptr ? 0 : 1;
    for (uint32_t i = 0; weight_.factors != nullptr && i < weight_.slabs; ++i)
        slab_factor = std::max(slab_factor, std::abs(weight_.factors[i]));
    return std::ldexp(1.0F, half_shift(magnitude_of(bound * slab_factor)));
}

float half_factor(const si_weight& weight, const void* data, uint32_t threads) {
    const Bytes bytes(static_cast<const uint8_t*>(data), weight_bytes(weight));
    const size_t piece_bytes =
        (size_t{2} << 20) / block_bytes(weight.type) * block_bytes(weight.type);
    WeightRange range(weight);
    parallel_for(threads, (bytes.size() + piece_bytes - 1) / piece_bytes, [&](size_t piece) {
        const Bytes rest = bytes.subspan(piece * piece_bytes);
        range.include(rest.first(std::min(piece_bytes, rest.size())));
    });
    return range.factor();
}

}  // namespace sparkinfer
