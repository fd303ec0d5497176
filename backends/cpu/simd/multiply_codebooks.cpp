// The products of the IQ and FP4 types. Each comes down to a nibble for every value, which one
// byte shuffle turns into its code. The grid types first gather those nibbles, eight or four to an
// entry, and put the value's sign in the nibble's top bit.
#include "common/codebooks.h"
#include "cpu/simd/multiply_spans.h"
#include "cpu/simd/simd_kernels.h"

namespace sparkinfer::cpu::SI_SIMD {
namespace {

using namespace codebooks;

// The 16 signed values of a nibble, as the codes of `Bits` bits that dot_codes takes.
template <int Bits>
struct Levels {
    static constexpr int kBits = Bits;
    static constexpr int kZero = Bits == 8 && kSignedCodes ? 0 : 1 << (Bits - 1);
    uint8_t codes[16];

    template <class Rule>
    consteval explicit Levels(Rule rule) : codes{} {
        for (uint32_t i = 0; i < 16; ++i) codes[i] = static_cast<uint8_t>(rule(i) + kZero);
    }

    SI_ALWAYS_INLINE void look_up(Floats scale, WeightSpan& span) const {
        SI_UNROLL
        for (Words& nibbles : span.codes) nibbles = pick_bytes(splat_quad(codes), nibbles);
        span.scale = scale;
        span.offset = scale * float{-kZero};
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

SI_ALWAYS_INLINE void split_nibbles(Words packed, Words& low, Words& high) {
    low = packed & kLowNibbles;
    high = (packed >> 4) & kLowNibbles;
}

// For groups of 32 that are packed as Q4_0, the span's n-th being at address(n).
template <class Address>
SI_ALWAYS_INLINE WeightSpan load_nibbles(const Address& address) {
    WeightSpan span;
    SI_UNROLL
    for (size_t odd = 0; odd < 2; ++odd) {
        split_nibbles(load_quads([&](size_t quad) { return address(2 * quad + odd); }),
                      span.codes[2 * odd], span.codes[2 * odd + 1]);
    }
    transpose(span.codes);
    return span;
}

// IQ4_NL and MXFP4. As in SmallFormat, a short last span repeats its last block.
template <class Block, const auto& Codes>
struct SmallTableFormat {
    static constexpr size_t kBlocks = kSpanColumns / kSmallBlock;
    static constexpr size_t kParts = 1, kStepBytes = kBlocks * sizeof(Block);
    static constexpr int kBits = Codes.kBits;

    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data, size_t blocks = kBlocks) {
        const auto block = [&](size_t n) { return data + smaller(n, blocks - 1) * sizeof(Block); };
        WeightSpan span = load_nibbles([&](size_t n) { return block(n) + offsetof(Block, codes); });
        const Words head =
            pick_words<0, 0, 0, 0>(load_quads([&](size_t quad) { return block(2 * quad); }),
                                   load_quads([&](size_t quad) { return block(2 * quad + 1); }));
        if constexpr (requires(Block stored) { stored.exponent; }) {
            // Half of 2^(exponent - 127), which is subnormal for the lowest two.
            const Words exponent = head & 255;
            const Words half = exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23;
            Codes.look_up(reinterpret_cast<Floats>(half), span);
        } else {
            Codes.look_up(low_f16(head), span);
        }
        return span;
    }
};

// A block to each quad.
struct Nvfp4Format {
    static constexpr size_t kBlocks = kSpanColumns / kMediumBlock;
    static constexpr size_t kParts = 1, kStepBytes = kBlocks * sizeof(BlockNvfp4);
    static constexpr int kBits = kE2m1Codes.kBits;

    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data, size_t blocks = kBlocks) {
        static constexpr GroupTable kOwnByte([](uint32_t group) { return 0x80808000 + group % 4; });
        const auto block = [&](size_t n) {
            return data + smaller(n, blocks - 1) * sizeof(BlockNvfp4);
        };
        Words pairs[2];
        load_word_pairs([&](size_t n) { return block(n) + offsetof(BlockNvfp4, codes); }, pairs);
        WeightSpan span;
        split_nibbles(pairs[0], span.codes[0], span.codes[2]);
        split_nibbles(pairs[1], span.codes[1], span.codes[3]);
        const Words scales = pick_bytes(load_quads(block), kOwnByte.from(0));
        kE2m1Codes.look_up(low_f16(scales == 0x7f ? Words{} : (scales & 0x7f) << 7) * 128, span);
        return span;
    }
};

struct Iq4XsFormat : LargeFormat<BlockIq4Xs> {
    static constexpr int kBits = kIq4Codes.kBits;

    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data) {
        WeightSpan span = load_nibbles([&](size_t n) {
            return data + offsetof(BlockIq4Xs, codes) + Part * kLanes * 8 + n * 16;
        });
        const Words low = field<Part, 4>(
            data, [](uint32_t group) { return SI_BIT_OF(BlockIq4Xs, groups) + group / 2 * 4; });
        const Words high = field<Part, 2>(data, [](uint32_t group) {
            return SI_BIT_OF(BlockIq4Xs, groups_high) + group / 2 * 2;
        });
        kIq4Codes.look_up(to_floats((low | high << 4) - 32) * block_scale(data), span);
        return span;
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

    // The halves of `entries` name the lane's two entries of eight values.
    SI_ALWAYS_INLINE WeightSpan gather_two(Words entries) const {
        WeightSpan span;
        split_nibbles(gather(words, entries & (Entries - 1)), span.codes[0], span.codes[1]);
        split_nibbles(gather(words, (entries >> 16) & (Entries - 1)), span.codes[2], span.codes[3]);
        return span;
    }

    // Its four entries of four values: a byte of `entries` and a bit of `high` each.
    SI_ALWAYS_INLINE WeightSpan gather_four(Words entries, Words high) const {
        WeightSpan span;
        SI_UNROLL
        for (uint32_t j = 0; j < 4; ++j) {
            span.codes[j] = gather(words, ((entries >> 8 * j) & 255) | ((high >> j) & 1) << 8);
        }
        return span;
    }
};

constexpr WideGrid<2, 2048> kIq1Words(kIq1Grid);
constexpr WideGrid<2, 256> kIq2XxsWords(kIq2XxsGrid);
constexpr WideGrid<2, 512> kIq2XsWords(kIq2XsGrid);
constexpr WideGrid<2, 1024> kIq2SWords(kIq2SGrid);
constexpr WideGrid<4, 256> kIq3XxsWords(kIq3XxsGrid);
constexpr WideGrid<4, 512> kIq3SWords(kIq3SGrid);

constexpr uint32_t kSignBits = 0x08080808;

// Moves the second of two numbers of `Bits` bits to the word's upper half.
template <uint32_t Bits>
SI_ALWAYS_INLINE Words to_halves(Words two) {
    return (two | two << (16 - Bits)) & 0x10001 * ((1 << Bits) - 1);
}

// complete_signs, for both halves.
SI_ALWAYS_INLINE Words with_eighth_signs(Words sevens) {
    Words parity = sevens ^ sevens >> 4;
    parity ^= parity >> 2;
    return sevens | ((parity ^ parity >> 1) & 0x10001) << 7;
}

template <class Block, const auto& Codes>
struct GridFormat : LargeFormat<Block> {
    static constexpr int kBits = Codes.kBits;

    // `signs` has eight in each half, and the step is the block's scale * (2 * group + 1) * unit.
    SI_ALWAYS_INLINE static WeightSpan finish(const std::byte* data, WeightSpan span, Words signs,
                                              Words group, float unit) {
        SI_UNROLL
        for (uint32_t j = 0; j < 4; ++j) {
            // The product moves bit b of the nibble to bit 3 of byte b.
            span.codes[j] |= (((signs >> (j / 2 * 16 + j % 2 * 4)) & 15) * 0x01020408) & kSignBits;
        }
        Codes.look_up(to_floats(2 * group + 1) * LargeFormat<Block>::block_scale(data) * unit,
                      span);
        return span;
    }

    // The same for the types that have a tail for each two groups.
    SI_ALWAYS_INLINE static WeightSpan finish_by_tail(const std::byte* data, WeightSpan span,
                                                      Words tail, float unit) {
        static constexpr GroupTable kOwnSigns([](uint32_t group) { return group % 2 * 14; });
        const Words signs = with_eighth_signs(to_halves<7>((tail >> kOwnSigns.from(0)) & 0x3fff));
        return finish(data, span, signs, tail >> 28, unit);
    }
};

// The rules of a field at bit `First` that has `Bits` for each group, or for each two.
template <uint32_t First, uint32_t Bits>
constexpr auto kEachGroup = [](uint32_t group) { return First + group * Bits; };
template <uint32_t First, uint32_t Bits>
constexpr auto kEachPair = [](uint32_t group) { return First + group / 2 * Bits; };

// Its levels are the grid's own indices less one, so it needs no shuffle.
struct Iq1SFormat : LargeFormat<BlockIq1S> {
    static constexpr int kBits = 2;

    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data) {
        static constexpr GroupTable kOwnBits([](uint32_t group) { return group % 2 * 6; });
        const Words low = load_u16(data + offsetof(BlockIq1S, entries) + Part * kLanes * 2);
        const Words word = field<Part, 16>(data, kEachPair<SI_BIT_OF(BlockIq1S, groups), 16>);
        const Words high = to_halves<3>((word >> kOwnBits.from(0)) & 63);
        WeightSpan span = kIq1Words.gather_two(to_halves<8>(low) | high << 8);
        span.scale = to_floats(((word >> 11) & 14) | 1) * block_scale(data);
        span.offset = span.scale * (word < 0x8000 ? splat(-0.875F) : splat(-1.125F));
        return span;
    }
};

struct Iq1MFormat : LargeFormat<BlockIq1M> {
    static constexpr int kBits = kIq1Eighths.kBits;

    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data) {
        const Words low = to_halves<8>(load_u16(data + Part * kLanes * 2));
        const Words high =
            to_halves<4>(field<Part, 8>(data, kEachGroup<SI_BIT_OF(BlockIq1M, high), 8>));
        WeightSpan span = kIq1Words.gather_two(low | high << 8);
        SI_UNROLL
        for (uint32_t j = 0; j < 4; ++j) span.codes[j] |= ((high >> (j / 2 * 16)) & 8) * 0x01010101;
        const Words group = field<Part, 3>(data, [](uint32_t index) {
            return SI_BIT_OF(BlockIq1M, groups) + index / 4 * 16 + index % 4 * 3;
        });
        const auto words = load<uint64_t>(data + offsetof(BlockIq1M, groups));
        const auto scale = static_cast<uint16_t>((words >> 12 & 0xf) | (words >> 24 & 0xf0) |
                                                 (words >> 36 & 0xf00) | (words >> 48 & 0xf000));
        kIq1Eighths.look_up(to_floats(2 * group + 1) * splat_f16(scale) * 0.125F, span);
        return span;
    }
};

struct Iq2XxsFormat : GridFormat<BlockIq2Xxs, kIq2Codes> {
    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data) {
        const Words groups =
            load<Words>(data + offsetof(BlockIq2Xxs, groups) + Part * sizeof(Words));
        static constexpr GroupTable kOwnEntries([](uint32_t group) {
            return 0x80018000 + 0x010001 * (group % 4 / 2 * 8 + group % 2 * 2);
        });
        const WeightSpan span = kIq2XxsWords.gather_two(pick_bytes(groups, kOwnEntries.from(0)));
        return finish_by_tail(data, span, pick_words<1, 1, 3, 3>(groups, groups), 0.125F);
    }
};

struct Iq2XsFormat : GridFormat<BlockIq2Xs, kIq2Codes> {
    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data) {
        const Words entries =
            load<Words>(data + offsetof(BlockIq2Xs, entries) + Part * sizeof(Words));
        return finish(data, kIq2XsWords.gather_two(entries),
                      with_eighth_signs((entries >> 9) & 0x7f007f),
                      field<Part, 4>(data, kEachGroup<SI_BIT_OF(BlockIq2Xs, groups), 4>), 0.125F);
    }
};

struct Iq2SFormat : GridFormat<BlockIq2S, kIq2Codes> {
    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data) {
        const Words low = load_u16(data + offsetof(BlockIq2S, entries) + Part * kLanes * 2);
        const Words high = field<Part, 4>(data, kEachGroup<SI_BIT_OF(BlockIq2S, high), 4>);
        const Words signs = load_u16(data + offsetof(BlockIq2S, signs) + Part * kLanes * 2);
        return finish(data, kIq2SWords.gather_two(to_halves<8>(low) | to_halves<2>(high) << 8),
                      to_halves<8>(signs),
                      field<Part, 4>(data, kEachGroup<SI_BIT_OF(BlockIq2S, groups), 4>), 0.125F);
    }
};

struct Iq3XxsFormat : GridFormat<BlockIq3Xxs, kIq3XxsCodes> {
    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data) {
        const Words entries =
            load<Words>(data + offsetof(BlockIq3Xxs, entries) + Part * sizeof(Words));
        const Words tail = field<Part, 32>(data, kEachPair<SI_BIT_OF(BlockIq3Xxs, tails), 32>);
        return finish_by_tail(data, kIq3XxsWords.gather_four(entries, Words{}), tail, 0.25F);
    }
};

struct Iq3SFormat : GridFormat<BlockIq3S, kIq3SCodes> {
    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data) {
        const Words entries =
            load<Words>(data + offsetof(BlockIq3S, entries) + Part * sizeof(Words));
        const Words high = field<Part, 4>(data, kEachGroup<SI_BIT_OF(BlockIq3S, high), 4>);
        const Words signs = load_u16(data + offsetof(BlockIq3S, signs) + Part * kLanes * 2);
        return finish(data, kIq3SWords.gather_four(entries, high), to_halves<8>(signs),
                      field<Part, 4>(data, kEachPair<SI_BIT_OF(BlockIq3S, groups), 4>), 1);
    }
};

}  // namespace

Multiply find_codebook_multiply(si_type weights) {
    switch (weights) {
        case SI_TYPE_IQ1_S: return multiply_spans<Iq1SFormat, 0>;
        case SI_TYPE_IQ1_M: return multiply_spans<Iq1MFormat, 0>;
        case SI_TYPE_IQ2_XXS: return multiply_spans<Iq2XxsFormat, 0>;
        case SI_TYPE_IQ2_XS: return multiply_spans<Iq2XsFormat, 0>;
        case SI_TYPE_IQ2_S: return multiply_spans<Iq2SFormat, 0>;
        case SI_TYPE_IQ3_XXS: return multiply_spans<Iq3XxsFormat, 0>;
        case SI_TYPE_IQ3_S: return multiply_spans<Iq3SFormat, 0>;
        case SI_TYPE_IQ4_NL: return multiply_spans<SmallTableFormat<BlockIq4Nl, kIq4Codes>, 0>;
        case SI_TYPE_IQ4_XS: return multiply_spans<Iq4XsFormat, 0>;
        case SI_TYPE_MXFP4: return multiply_spans<SmallTableFormat<BlockMxfp4, kE2m1Codes>, 0>;
        case SI_TYPE_NVFP4: return multiply_spans<Nvfp4Format, 0>;
        default: return nullptr;
    }
}

}  // namespace sparkinfer::cpu::SI_SIMD
