// The IQ4 and FP4 formats, whose nibbles each stand for one of 16 levels.
#include "common/codebooks.h"
#include "cpu/simd/levels.h"
#include "cpu/simd/simd_kernels.h"

namespace sparkinfer::cpu::SI_SIMD {
namespace {

using namespace codebooks;

constexpr Levels<8> kIq4Codes([](uint32_t i) { return kIq4Levels[i]; });
constexpr Levels<5> kE2m1Codes([](uint32_t i) { return kDoubledE2m1[i]; });

struct Iq4Nl : Format<SI_TYPE_IQ4_NL, kIq4Codes.kBits, 32, 4> {
    const Source& source;

    SI_ALWAYS_INLINE explicit Iq4Nl(const Source& block) : source(block) {}

    SI_ALWAYS_INLINE auto group(size_t /*index*/) const {
        NibbleGroup<kIq4Codes, 32> result(source.scale);
        split_nibbles(source, offsetof(BlockIq4Nl, codes), result.nibbles);
        return result;
    }
};

struct Iq4Xs : Format<SI_TYPE_IQ4_XS, kIq4Codes.kBits, 32, kFewStreamInputs> {
    const Source& source;
    Floats scale;

    SI_ALWAYS_INLINE explicit Iq4Xs(const Source& block)
        : source(block), scale(low_f16(block.word(0))) {}

    SI_ALWAYS_INLINE auto group(size_t index) const {
        const Words low = source.bits(offsetof(BlockIq4Xs, groups), 4 * index, 4);
        const Words highs = source.word(0) >> (8 * offsetof(BlockIq4Xs, groups_high) - 4);
        const Words step = low | (highs >> 2 * index & 0x30);
        NibbleGroup<kIq4Codes, 32> result(fma(to_floats(step), scale, scale * -32));
        split_nibbles(source, offsetof(BlockIq4Xs, codes) + 16 * index, result.nibbles);
        return result;
    }
};

struct Mxfp4 : Format<SI_TYPE_MXFP4, kE2m1Codes.kBits, 32, 4> {
    const Source& source;

    SI_ALWAYS_INLINE explicit Mxfp4(const Source& block) : source(block) {}

    SI_ALWAYS_INLINE auto group(size_t /*index*/) const {
        // Half of 2^(exponent - 127), which is subnormal for the lowest two.
        const auto exponent = reinterpret_cast<Ints>(source.spare & 255);
        const Ints normal = (exponent - 1) << 23, subnormal = (exponent + 1) << 21;
        const Ints half = normal > subnormal ? normal : subnormal;
        NibbleGroup<kE2m1Codes, 32> result(reinterpret_cast<Floats>(half));
        split_nibbles(source, offsetof(BlockMxfp4, codes), result.nibbles);
        return result;
    }
};

struct Nvfp4 : Format<SI_TYPE_NVFP4, kE2m1Codes.kBits, 16> {
    const Source& source;

    SI_ALWAYS_INLINE explicit Nvfp4(const Source& block) : source(block) {}

    SI_ALWAYS_INLINE auto group(size_t index) const {
        const Words scale = source.bits(index, 0, 8);
        NibbleGroup<kE2m1Codes, 16> result(low_f16(scale == 0x7f ? Words{} : (scale & 0x7f) << 7) *
                                           128);
        SI_UNROLL
        for (size_t j = 0; j < 4; ++j) {
            result.nibbles[j] =
                source.byte_bits(offsetof(BlockNvfp4, codes) + 8 * index + j % 2 * 4, j / 2 * 4, 4);
        }
        return result;
    }
};

}  // namespace

Multiply find_codebook_multiply(si_type weights) {
    switch (weights) {
        case SI_TYPE_IQ4_NL: return multiply_strips<Iq4Nl>;
        case SI_TYPE_IQ4_XS: return multiply_strips<Iq4Xs>;
        case SI_TYPE_MXFP4: return multiply_strips<Mxfp4>;
        case SI_TYPE_NVFP4: return multiply_strips<Nvfp4>;
        default: return find_grid_multiply(weights);
    }
}

}  // namespace sparkinfer::cpu::SI_SIMD
