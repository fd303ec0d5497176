// The IQ and FP4 formats. Each comes down to a nibble for every value, which one byte shuffle turns
// into its code. The grid types first gather those nibbles, eight or four to an entry, and put the
// value's sign in the nibble's top bit.
#include "common/codebooks.h"
#include "cpu/simd/multiply_strips.h"
#include "cpu/simd/simd_kernels.h"

namespace sparkinfer::cpu::SI_SIMD {
namespace {

using namespace codebooks;

// The 16 signed values of a nibble, as unsigned codes of `Bits` bits.
template <int Bits>
struct Levels {
    static constexpr int kBits = Bits, kZero = 1 << (Bits - 1);
    uint8_t codes[16];

    template <class Rule>
    consteval explicit Levels(Rule rule) : codes{} {
        for (uint32_t i = 0; i < 16; ++i) codes[i] = static_cast<uint8_t>(rule(i) + kZero);
    }

    template <size_t Columns>
    SI_ALWAYS_INLINE void look_up(Floats scale, Group<Columns>& group) const {
        SI_UNROLL
        for (Words& nibbles : group.codes) nibbles = pick_bytes(splat_quad(codes), nibbles);
        group.scale = scale;
        group.offset = scale * float{-kZero};
    }
};

template <int Bits, size_t Count>
consteval Levels<Bits> mirrored(const int8_t (&levels)[Count]) {
    return Levels<Bits>([&](uint32_t i) { return levels[i % 8 % Count] * (i < 8 ? 1 : -1); });
}

constexpr Levels<8> kIq4Codes([](uint32_t i) { return kIq4Levels[i]; });
constexpr Levels<5> kE2m1Codes([](uint32_t i) { return kDoubledE2m1[i]; });
constexpr Levels<5> kIq1Eighths([](uint32_t i) {
    return 8 * kIq1Levels[i % 8 % 3] + (i < 8 ? 1 : -1);
});
constexpr auto kIq2Codes = mirrored<7>(kIq2Levels);
constexpr auto kIq3XxsCodes = mirrored<7>(kIq3XxsLevels);
constexpr auto kIq3SCodes = mirrored<5>(kIq3SLevels);

// A format whose spare bytes are its F16 scale.
template <si_type Type, int Bits, size_t GroupColumns>
struct Scaled : Format<Type, Bits, GroupColumns> {
    const StripBlock<Type>& source;
    Floats scale;

    SI_ALWAYS_INLINE explicit Scaled(const StripBlock<Type>& block)
        : source(block), scale(low_f16(block.spare)) {}

    // scale * (2s + 1) * unit
    SI_ALWAYS_INLINE Floats odd_step(Words s, float unit) const {
        return to_floats(2 * s + 1) * (scale * unit);
    }
};

struct Iq4Nl : Scaled<SI_TYPE_IQ4_NL, kIq4Codes.kBits, 32> {
    using Scaled::Scaled;

    SI_ALWAYS_INLINE Unpacked group(size_t /*index*/) const {
        Unpacked result;
        split_nibbles(source, offsetof(BlockIq4Nl, codes), result.codes);
        kIq4Codes.look_up(scale, result);
        return result;
    }
};

struct Iq4Xs : Format<SI_TYPE_IQ4_XS, kIq4Codes.kBits, 32, 2> {
    const Source& source;
    Floats scale;

    SI_ALWAYS_INLINE explicit Iq4Xs(const Source& block)
        : source(block), scale(low_f16(block.word(0))) {}

    SI_ALWAYS_INLINE Unpacked group(size_t index) const {
        Unpacked result;
        split_nibbles(source, offsetof(BlockIq4Xs, codes) + 16 * index, result.codes);
        const Words low = source.bits(offsetof(BlockIq4Xs, groups), 4 * index, 4);
        const Words high = source.bits(offsetof(BlockIq4Xs, groups_high), 2 * index, 2);
        kIq4Codes.look_up(to_floats((low | high << 4) - 32) * scale, result);
        return result;
    }
};

struct Mxfp4 : Format<SI_TYPE_MXFP4, kE2m1Codes.kBits, 32, 4> {
    const Source& source;

    SI_ALWAYS_INLINE explicit Mxfp4(const Source& block) : source(block) {}

    SI_ALWAYS_INLINE Unpacked group(size_t /*index*/) const {
        Unpacked result;
        split_nibbles(source, offsetof(BlockMxfp4, codes), result.codes);
        // Half of 2^(exponent - 127), which is subnormal for the lowest two.
        const Words exponent = source.spare & 255;
        const Words half = exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23;
        kE2m1Codes.look_up(reinterpret_cast<Floats>(half), result);
        return result;
    }
};

struct Nvfp4 : Format<SI_TYPE_NVFP4, kE2m1Codes.kBits, 16> {
    const Source& source;

    SI_ALWAYS_INLINE explicit Nvfp4(const Source& block) : source(block) {}

    SI_ALWAYS_INLINE Unpacked group(size_t index) const {
        Unpacked result;
        SI_UNROLL
        for (size_t j = 0; j < 4; ++j) {
            result.codes[j] =
                source.byte_bits(offsetof(BlockNvfp4, codes) + 8 * index + j % 2 * 4, j / 2 * 4, 4);
        }
        const Words scale = source.bits(index, 0, 8);
        kE2m1Codes.look_up(low_f16(scale == 0x7f ? Words{} : (scale & 0x7f) << 7) * 128, result);
        return result;
    }
};

// A grid with a word to each entry: value i is in byte i % 4, the last four in the high nibbles.
template <uint32_t IndexBits, uint32_t Entries>
struct WideGrid {
    uint32_t words[Entries];

    consteval explicit WideGrid(const uint16_t (&grid)[Entries]) : words{} {
        for (size_t entry = 0; entry < Entries; ++entry) {
            for (uint32_t i = 0; i < 16 / IndexBits; ++i) {
                const uint32_t index = grid[entry] >> i * IndexBits & ((1 << IndexBits) - 1);
                words[entry] |= index << (i % 4 * 8 + i / 4 * 4);
            }
        }
    }

    SI_ALWAYS_INLINE void gather_eight(Words entry, Words* codes) const {
        const Words nibbles = gather(words, entry);
        codes[0] = nibbles & kLowNibbles;
        codes[1] = (nibbles >> 4) & kLowNibbles;
    }
};

constexpr WideGrid<2, 2048> kIq1Words(kIq1Grid);
constexpr WideGrid<2, 256> kIq2XxsWords(kIq2XxsGrid);
constexpr WideGrid<2, 512> kIq2XsWords(kIq2XsGrid);
constexpr WideGrid<2, 1024> kIq2SWords(kIq2SGrid);
constexpr WideGrid<4, 256> kIq3XxsWords(kIq3XxsGrid);
constexpr WideGrid<4, 512> kIq3SWords(kIq3SGrid);

// Bit i of `signs` is that of the group's value i.
template <size_t Columns>
SI_ALWAYS_INLINE void add_signs(Words signs, Group<Columns>& group) {
    SI_UNROLL
    for (size_t j = 0; j < Columns / 4; ++j) group.codes[j] |= spread_nibble<3>(signs >> 4 * j);
}

// complete_signs, for the seven in each byte.
SI_ALWAYS_INLINE Words with_eighth_signs(Words sevens) {
    Words parity = sevens ^ sevens >> 4;
    parity ^= parity >> 2;
    return sevens | ((parity ^ parity >> 1) & kEachByte) << 7;
}

SI_ALWAYS_INLINE Words signs_of_tail(Words tail) {
    return with_eighth_signs((tail & 0x7f) | (tail << 1 & 0x7f00) | (tail << 2 & 0x7f0000) |
                             (tail << 3 & 0x7f000000));
}

// Its levels are the grid's own indices less one, so it needs no shuffle.
struct Iq1S : Scaled<SI_TYPE_IQ1_S, 2, 32> {
    using Scaled::Scaled;

    SI_ALWAYS_INLINE Unpacked group(size_t index) const {
        const Words word = source.bits(offsetof(BlockIq1S, groups), 16 * index, 16);
        Unpacked result;
        SI_UNROLL
        for (size_t e = 0; e < 4; ++e) {
            const Words low = source.bits(offsetof(BlockIq1S, entries) + 4 * index + e, 0, 8);
            kIq1Words.gather_eight(low | ((word >> 3 * e) & 7) << 8, result.codes + 2 * e);
        }
        result.scale = odd_step((word >> 12) & 7, 1);
        result.offset = result.scale * (to_floats(word >> 15) * -0.25F - 0.875F);
        return result;
    }
};

struct Iq1M : Format<SI_TYPE_IQ1_M, kIq1Eighths.kBits, 16> {
    static constexpr size_t kSteps = offsetof(BlockIq1M, groups);
    const Source& source;
    Floats scale;

    SI_ALWAYS_INLINE explicit Iq1M(const Source& block)
        : source(block),
          scale(low_f16(block.bits(kSteps, 12, 4) | block.bits(kSteps, 28, 4) << 4 |
                        block.bits(kSteps, 44, 4) << 8 | block.bits(kSteps, 60, 4) << 12) *
                0.125F) {}

    SI_ALWAYS_INLINE Unpacked group(size_t index) const {
        Unpacked result;
        SI_UNROLL
        for (size_t e = 0; e < 2; ++e) {
            const Words high = source.bits(offsetof(BlockIq1M, high) + index, 4 * e, 4);
            kIq1Words.gather_eight(source.bits(2 * index + e, 0, 8) | (high & 7) << 8,
                                   result.codes + 2 * e);
            result.codes[2 * e] |= (high & 8) * kEachByte;
            result.codes[2 * e + 1] |= (high & 8) * kEachByte;
        }
        const Words step = source.bits(kSteps, index / 4 * 16 + index % 4 * 3, 3);
        kIq1Eighths.look_up(to_floats(2 * step + 1) * scale, result);
        return result;
    }
};

struct Iq2Xxs : Scaled<SI_TYPE_IQ2_XXS, kIq2Codes.kBits, 32> {
    using Scaled::Scaled;

    SI_ALWAYS_INLINE Unpacked group(size_t index) const {
        const size_t first = offsetof(BlockIq2Xxs, groups) + 8 * index;
        Unpacked result;
        SI_UNROLL
        for (size_t e = 0; e < 4; ++e) {
            kIq2XxsWords.gather_eight(source.bits(first + e, 0, 8), result.codes + 2 * e);
        }
        const Words tail = source.word(first + 4);
        add_signs(signs_of_tail(tail), result);
        kIq2Codes.look_up(odd_step(tail >> 28, 0.125F), result);
        return result;
    }
};

struct Iq2Xs : Scaled<SI_TYPE_IQ2_XS, kIq2Codes.kBits, 16> {
    using Scaled::Scaled;

    SI_ALWAYS_INLINE Unpacked group(size_t index) const {
        const Words entries = source.word(offsetof(BlockIq2Xs, entries) + 4 * index);
        Unpacked result;
        kIq2XsWords.gather_eight(entries & 511, result.codes);
        kIq2XsWords.gather_eight((entries >> 16) & 511, result.codes + 2);
        add_signs(with_eighth_signs((entries >> 9 & 0x7f) | (entries >> 17 & 0x7f00)), result);
        kIq2Codes.look_up(odd_step(source.bits(offsetof(BlockIq2Xs, groups), 4 * index, 4), 0.125F),
                          result);
        return result;
    }
};

struct Iq2S : Scaled<SI_TYPE_IQ2_S, kIq2Codes.kBits, 16> {
    using Scaled::Scaled;

    SI_ALWAYS_INLINE Unpacked group(size_t index) const {
        Unpacked result;
        SI_UNROLL
        for (size_t e = 0; e < 2; ++e) {
            const size_t entry = 2 * index + e;
            kIq2SWords.gather_eight(source.bits(offsetof(BlockIq2S, entries), 8 * entry, 8) |
                                        source.bits(offsetof(BlockIq2S, high), 2 * entry, 2) << 8,
                                    result.codes + 2 * e);
        }
        add_signs(source.bits(offsetof(BlockIq2S, signs), 16 * index, 16), result);
        kIq2Codes.look_up(odd_step(source.bits(offsetof(BlockIq2S, groups), 4 * index, 4), 0.125F),
                          result);
        return result;
    }
};

struct Iq3Xxs : Scaled<SI_TYPE_IQ3_XXS, kIq3XxsCodes.kBits, 32> {
    using Scaled::Scaled;

    SI_ALWAYS_INLINE Unpacked group(size_t index) const {
        Unpacked result;
        SI_UNROLL
        for (size_t j = 0; j < 8; ++j) {
            result.codes[j] =
                gather(kIq3XxsWords.words,
                       source.bits(offsetof(BlockIq3Xxs, entries) + 8 * index + j, 0, 8));
        }
        const Words tail = source.word(offsetof(BlockIq3Xxs, tails) + 4 * index);
        add_signs(signs_of_tail(tail), result);
        kIq3XxsCodes.look_up(odd_step(tail >> 28, 0.25F), result);
        return result;
    }
};

struct Iq3S : Scaled<SI_TYPE_IQ3_S, kIq3SCodes.kBits, 32> {
    using Scaled::Scaled;

    SI_ALWAYS_INLINE Unpacked group(size_t index) const {
        Unpacked result;
        SI_UNROLL
        for (size_t j = 0; j < 8; ++j) {
            const size_t entry = 8 * index + j;
            result.codes[j] =
                gather(kIq3SWords.words, source.bits(offsetof(BlockIq3S, entries), 8 * entry, 8) |
                                             source.bits(offsetof(BlockIq3S, high), entry, 1) << 8);
        }
        add_signs(source.word(offsetof(BlockIq3S, signs) + 4 * index), result);
        kIq3SCodes.look_up(odd_step(source.bits(offsetof(BlockIq3S, groups), 4 * index, 4), 1),
                           result);
        return result;
    }
};

}  // namespace

Multiply find_codebook_multiply(si_type weights) {
    switch (weights) {
        case SI_TYPE_IQ1_S: return multiply_strips<Iq1S>;
        case SI_TYPE_IQ1_M: return multiply_strips<Iq1M>;
        case SI_TYPE_IQ2_XXS: return multiply_strips<Iq2Xxs>;
        case SI_TYPE_IQ2_XS: return multiply_strips<Iq2Xs>;
        case SI_TYPE_IQ2_S: return multiply_strips<Iq2S>;
        case SI_TYPE_IQ3_XXS: return multiply_strips<Iq3Xxs>;
        case SI_TYPE_IQ3_S: return multiply_strips<Iq3S>;
        case SI_TYPE_IQ4_NL: return multiply_strips<Iq4Nl>;
        case SI_TYPE_IQ4_XS: return multiply_strips<Iq4Xs>;
        case SI_TYPE_MXFP4: return multiply_strips<Mxfp4>;
        case SI_TYPE_NVFP4: return multiply_strips<Nvfp4>;
        default: return nullptr;
    }
}

}  // namespace sparkinfer::cpu::SI_SIMD
