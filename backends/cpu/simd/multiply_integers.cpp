// The formats whose codes are plain integers. formats/layouts.h describes their blocks.
#include "cpu/simd/multiply_strips.h"
#include "cpu/simd/simd_kernels.h"

namespace sparkinfer::cpu::SI_SIMD {
namespace {

template <class Block>
constexpr bool kHasHigh = requires(Block block) {
    block.high;
};

// Q4_0, Q4_1, Q5_0 and Q5_1.
template <si_type Type, class Block>
struct Small : Format<Type, 4 + int{kHasHigh<Block>}, 32, 4> {
    const StripBlock<Type>& source;

    SI_ALWAYS_INLINE explicit Small(const StripBlock<Type>& block) : source(block) {}

    SI_ALWAYS_INLINE Group<32> group(size_t /*index*/) const {
        Group<32> result;
        split_nibbles(source, offsetof(Block, codes), result.codes);
        if constexpr (kHasHigh<Block>) {
            SI_UNROLL
            for (size_t j = 0; j < 8; ++j) {
                result.codes[j] |= spread_nibble<4>(source.word(offsetof(Block, high)) >> 4 * j);
            }
        }
        if constexpr (requires(Block block) { block.offset; }) {
            result.scale = low_f16(source.word(0));
            result.offset = low_f16(source.word(0) >> 16);
        } else {
            result.scale = source.scale;
            result.offset = result.scale * (kHasHigh<Block> ? -16.0F : -8.0F);
        }
        return result;
    }
};

struct Q8 : Format<SI_TYPE_Q8_0, 8, 32, 4> {
    const Source& source;

    SI_ALWAYS_INLINE explicit Q8(const Source& block) : source(block) {}

    SI_ALWAYS_INLINE Unpacked group(size_t /*index*/) const {
        Unpacked result;
        SI_UNROLL
        for (size_t j = 0; j < 8; ++j) {
            result.codes[j] = source.word(offsetof(BlockQ8_0, codes) + 4 * j) ^ 128 * kEachByte;
        }
        result.scale = source.scale;
        result.offset = result.scale * -128;
        return result;
    }
};

// Q4_K and Q5_K.
template <si_type Type, class Block>
struct WithMinimum : Format<Type, 4 + int{kHasHigh<Block>}, 32, 4> {
    const StripBlock<Type>& source;
    Floats scale, min_scale;
    Words steps[2], minimums[2];  // group_scale, a byte for each group

    SI_ALWAYS_INLINE explicit WithMinimum(const StripBlock<Type>& block)
        : source(block), scale(low_f16(block.word(0))), min_scale(-low_f16(block.word(0) >> 16)) {
        constexpr size_t kAt = offsetof(Block, groups);
        steps[0] = block.byte_bits(kAt, 0, 6);
        minimums[0] = block.byte_bits(kAt + 4, 0, 6);
        steps[1] = block.byte_bits(kAt + 8, 0, 4) | block.byte_bits(kAt, 6, 2, 4);
        minimums[1] = block.byte_bits(kAt + 8, 4, 4) | block.byte_bits(kAt + 4, 6, 2, 4);
    }

    SI_ALWAYS_INLINE Group<32> group(size_t index) const {
        Group<32> result;
        SI_UNROLL
        for (size_t j = 0; j < 8; ++j) {
            result.codes[j] =
                source.byte_bits(offsetof(Block, codes) + index / 2 * 32 + 4 * j, index % 2 * 4, 4);
            if constexpr (kHasHigh<Block>) {
                result.codes[j] |= source.byte_bits(offsetof(Block, high) + 4 * j, index, 1, 4);
            }
        }
        result.scale = to_floats((steps[index / 4] >> index % 4 * 8) & 255) * scale;
        result.offset = to_floats((minimums[index / 4] >> index % 4 * 8) & 255) * min_scale;
        return result;
    }
};

struct Q6 : Format<SI_TYPE_Q6_K, 6, 16, 3> {
    const Source& source;
    Floats scale;

    SI_ALWAYS_INLINE explicit Q6(const Source& block) : source(block), scale(block.scale) {}

    SI_ALWAYS_INLINE Unpacked group(size_t index) const {
        const size_t low = offsetof(BlockQ6_K, codes) + index / 8 * 64 + index % 4 * 16;
        const size_t high = offsetof(BlockQ6_K, high) + index / 8 * 32 + index % 2 * 16;
        Unpacked result;
        SI_UNROLL
        for (size_t j = 0; j < 4; ++j) {
            result.codes[j] = source.byte_bits(low + 4 * j, index / 4 % 2 * 4, 4) |
                              source.byte_bits(high + 4 * j, index / 2 % 4 * 2, 2, 4);
        }
        const Words steps = source.word(offsetof(BlockQ6_K, groups) + index / 4 * 4);
        const Ints step = reinterpret_cast<Ints>(steps << (24 - index % 4 * 8)) >> 24;
        result.scale = to_floats(reinterpret_cast<Words>(step)) * scale;
        result.offset = result.scale * -32;
        return result;
    }
};

// In Q2_K and Q3_K, two groups have their two-bit codes in the same nibbles. The upper ones stay
// where they are and count four times, which saves a shift.
constexpr uint32_t place_in_nibble(size_t group) {
    return group / 2 % 2 * 2;
}

// Word j of a group's two-bit codes.
template <class Block, class Source>
SI_ALWAYS_INLINE Words two_bit_codes(const Source& source, size_t group, size_t j) {
    const uint32_t place = place_in_nibble(group);
    return source.byte_bits(offsetof(Block, codes) + group / 8 * 32 + group % 2 * 16 + 4 * j,
                            group / 4 % 2 * 4 + place, 2, place);
}

struct Q2 : Format<SI_TYPE_Q2_K, 4, 16, kFewStreamInputs> {
    const Source& source;
    Floats scale, min_scale;

    SI_ALWAYS_INLINE explicit Q2(const Source& block)
        : source(block),
          scale(low_f16(block.word(offsetof(BlockQ2_K, scale)))),
          min_scale(-low_f16(block.word(offsetof(BlockQ2_K, scale)) >> 16)) {}

    SI_ALWAYS_INLINE Unpacked group(size_t index) const {
        Unpacked result;
        SI_UNROLL
        for (size_t j = 0; j < 4; ++j) result.codes[j] = two_bit_codes<BlockQ2_K>(source, index, j);
        // A step and a minimum stay where they are in their half of the word, too.
        const Words half = source.word(index / 4 * 4) >> index / 2 % 2 * 16;
        const uint32_t at = index % 2 * 8;
        result.scale = to_floats(half & 15 << at) *
                       (scale / static_cast<float>(1 << (at + place_in_nibble(index))));
        result.offset = to_floats(half & 0xf0 << at) * (min_scale / static_cast<float>(16 << at));
        return result;
    }
};

struct Q3 : Format<SI_TYPE_Q3_K, 5, 16, kFewStreamInputs> {
    const Source& source;
    Floats scale;
    Words steps[4];  // a byte for each group

    SI_ALWAYS_INLINE explicit Q3(const Source& block) : source(block), scale(block.scale) {
        SI_UNROLL
        for (size_t i = 0; i < 4; ++i) {
            steps[i] = block.byte_bits(offsetof(BlockQ3_K, groups) + i % 2 * 4, i / 2 * 4, 4) |
                       block.byte_bits(offsetof(BlockQ3_K, groups_high), 2 * i, 2, 4);
        }
    }

    SI_ALWAYS_INLINE Unpacked group(size_t index) const {
        const uint32_t place = place_in_nibble(index);
        Unpacked result;
        SI_UNROLL
        for (size_t j = 0; j < 4; ++j) {
            result.codes[j] = two_bit_codes<BlockQ3_K>(source, index, j) |
                              source.byte_bits(index % 2 * 16 + 4 * j, index / 2, 1, place + 2);
        }
        const Floats unit = scale / static_cast<float>(1 << place);
        result.scale = fma(to_floats(own_bytes(steps[index / 4], index % 4)), unit, unit * -32);
        result.offset = result.scale * static_cast<float>(-4 * (1 << place));
        return result;
    }
};

struct Mq4V2 : Format<SI_TYPE_MQ4V2, 4, 32, 2> {
    const Source& source;
    Floats scales[2], offsets[2];

    SI_ALWAYS_INLINE explicit Mq4V2(const Source& block)
        : source(block),
          scales{low_f16(block.word(0)), low_f16(block.word(4))},
          offsets{low_f16(block.word(0) >> 16), low_f16(block.word(4) >> 16)} {}

    SI_ALWAYS_INLINE Unpacked group(size_t index) const {
        // Two bytes of the lane's word, each followed by a zero that takes its high nibble.
        static constexpr uint32_t kSpread[2][4] = {
            {0x80018000, 0x80058004, 0x80098008, 0x800d800c},
            {0x80038002, 0x80078006, 0x800b800a, 0x800f800e}};
        Unpacked result;
        SI_UNROLL
        for (size_t j = 0; j < 8; ++j) {
            const Words packed = source.word(offsetof(BlockMq4V2, codes) + index * 16 + j / 2 * 4);
            const Words spread = pick_bytes(packed, splat_quad(kSpread[j % 2]));
            result.codes[j] = (spread | spread << 4) & kLowNibbles;
        }
        result.scale = scales[index / 4];
        result.offset = offsets[index / 4];
        return result;
    }
};

template <size_t Columns>
Multiply find(si_type weights) {
    switch (weights) {
        case SI_TYPE_Q4_0: return multiply_strips<Small<SI_TYPE_Q4_0, BlockQ4_0>, Columns>;
        case SI_TYPE_Q4_1: return multiply_strips<Small<SI_TYPE_Q4_1, BlockQ4_1>, Columns>;
        case SI_TYPE_Q5_0: return multiply_strips<Small<SI_TYPE_Q5_0, BlockQ5_0>, Columns>;
        case SI_TYPE_Q5_1: return multiply_strips<Small<SI_TYPE_Q5_1, BlockQ5_1>, Columns>;
        case SI_TYPE_Q8_0: return multiply_strips<Q8, Columns>;
        case SI_TYPE_Q4_K: return multiply_strips<WithMinimum<SI_TYPE_Q4_K, BlockQ4_K>, Columns>;
        case SI_TYPE_Q5_K: return multiply_strips<WithMinimum<SI_TYPE_Q5_K, BlockQ5_K>, Columns>;
        case SI_TYPE_Q6_K: return multiply_strips<Q6, Columns>;
        case SI_TYPE_MQ4V2: return multiply_strips<Mq4V2, Columns>;
        default: return nullptr;
    }
}

}  // namespace

Multiply find_q8_multiply(si_type weights) {
    switch (weights) {
        case SI_TYPE_Q2_K: return multiply_strips<Q2>;
        case SI_TYPE_Q3_K: return multiply_strips<Q3>;
        default: break;
    }
    const Multiply found = find<0>(weights);
    return found != nullptr ? found : find_codebook_multiply(weights);
}

Multiply find_fixed_multiply(si_type weights) {
    return find<SI_FIXED_COLUMNS>(weights);
}

}  // namespace sparkinfer::cpu::SI_SIMD
