// The form in which quantised weights meet 8-bit inputs, and each block format's way into it.
//
// A span is kLanes groups of 16 columns, and lane g of every vector belongs to group g: codes[j]
// holds its columns 4j to 4j + 3. Four byte dot products thus sum a whole group in its own lane,
// where one multiplication scales all groups at once. A weight is scale * code + offset.
#pragma once

#include "cpu/simd/vector.h"
#include "formats/blocks.h"

namespace sparkinfer::cpu::SI_SIMD {

constexpr size_t kSpanColumns = 16 * kLanes;

constexpr size_t spans_in(size_t columns) {
    return (columns + kSpanColumns - 1) / kSpanColumns;
}

struct WeightSpan {
    Words codes[4];
    Floats scale, offset;
};

// Groups past the end of the vector are all zeros.
struct InputSpan {
    Words codes[4];
    Floats scale, sum;  // the sum of the group's values
};

constexpr uint32_t kLowNibbles = 0x0f0f0f0f;
constexpr uint32_t kFifthBits = 0x10101010;

// One word for each of a large block's 16 groups. A span takes those from `first_group` on.
struct GroupTable {
    uint32_t words[16];

    template <class Rule>
    consteval explicit GroupTable(Rule rule) : words{} {
        for (uint32_t group = 0; group < 16; ++group) words[group] = rule(group);
    }
    [[nodiscard]] Words from(size_t first_group) const { return load<Words>(words + first_group); }
};

// A format unpacks the `Part`-th span of the kStepBytes at `data`. Codes are gathered with quad q
// of vector i holding group 4q + i, and then transposed.
template <class Block>
struct SmallFormat {
    static constexpr size_t kBlocks = kSpanColumns / kSmallBlock;
    static constexpr size_t kParts = 1, kStepBytes = kBlocks * sizeof(Block);
    static constexpr bool kHasHigh = requires(Block block) { block.high; };
    static constexpr bool kHasOffset = requires(Block block) { block.offset; };
    static constexpr int kBits = sizeof(Block::codes) == kSmallBlock ? 8 : 4 + int{kHasHigh};

    // A short last span repeats its last block, which meets the input's zeros.
    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data, size_t blocks = kBlocks) {
        const auto field = [&](size_t odd, size_t offset) {
            return load_quads([&](size_t quad) {
                return data + smaller(2 * quad + odd, blocks - 1) * sizeof(Block) + offset;
            });
        };
        const Words heads[2] = {field(0, 0), field(1, 0)};
        const Words first_word = pick_words<0, 0, 0, 0>(heads[0], heads[1]);
        WeightSpan span;
        span.scale = low_f16(first_word);
        span.offset =
            kHasOffset ? low_f16(first_word >> 16) : span.scale * -float{1 << (kBits - 1)};
        SI_UNROLL
        for (size_t odd = 0; odd < 2; ++odd) {
            const Words codes = field(odd, offsetof(Block, codes));
            if constexpr (kBits == 8) {
                constexpr uint32_t kFlip = kSignedCodes ? 0 : 0x80808080;
                span.codes[2 * odd] = codes ^ kFlip;
                span.codes[2 * odd + 1] = field(odd, offsetof(Block, codes) + 16) ^ kFlip;
            } else {
                span.codes[2 * odd] = codes & kLowNibbles;
                span.codes[2 * odd + 1] = (codes >> 4) & kLowNibbles;
            }
        }
        transpose(span.codes);
        if constexpr (kHasHigh) add_fifth_bits(heads, span);
        return span;
    }

    SI_ALWAYS_INLINE static void add_fifth_bits(const Words (&heads)[2], WeightSpan& span) {
        static constexpr GroupTable kOwnTwoBytes([](uint32_t group) {
            return 0x0101 * (offsetof(Block, high) + group % 2 * 2) + 0x0100;
        });
        const Words picks = kOwnTwoBytes.from(0);
        const Words high =
            pick_words<0, 1, 0, 1>(pick_bytes(heads[0], picks), pick_bytes(heads[1], picks));
        SI_UNROLL
        for (uint32_t j = 0; j < 4; ++j) {
            // The product moves bit b of the nibble to bit 4 of byte b.
            span.codes[j] |= (((high >> (4 * j)) & 15) * 0x02040810) & kFifthBits;
        }
    }
};

// In `field` and `add_runs`, a rule gives the bit of the block at which each group has something.
template <class Block>
struct LargeFormat {
    static constexpr size_t kParts = kLargeBlock / kSpanColumns, kStepBytes = sizeof(Block);

    // Each lane's `Bits` bits. Those of a quad's four groups must lie within 16 bytes.
    template <size_t Part, uint32_t Bits, class Rule>
    SI_ALWAYS_INLINE static Words field(const std::byte* data, Rule /*rule*/) {
        static constexpr GroupTable kBases([](uint32_t group) { return base<Bits, Rule>(group); });
        static constexpr GroupTable kPicks([](uint32_t group) {
            return 0x01010101 * (Rule{}(group) / 8 - base<Bits, Rule>(group)) + 0x03020100;
        });
        static constexpr GroupTable kShifts([](uint32_t group) { return Rule{}(group) % 8; });
        const uint32_t* bases = kBases.words + Part * kLanes;
        const Words bytes = kBases.words[0] == kBases.words[15]
                                ? splat_quad(data + bases[0])
                                : load_quads([&](size_t quad) { return data + bases[4 * quad]; });
        return (pick_bytes(bytes, kPicks.from(Part * kLanes)) >> kShifts.from(Part * kLanes)) &
               (UINT32_MAX >> (32 - Bits));
    }

    // Adds `Bits` bits from each of a group's 16 bytes to its codes, at bit `To`, not transposed.
    template <size_t Part, uint32_t Bits, uint32_t To, class Rule>
    SI_ALWAYS_INLINE static void add_runs(const std::byte* data, Rule /*rule*/, Words (&codes)[4]) {
        static constexpr GroupTable kBytes([](uint32_t group) { return Rule{}(group) / 8; });
        const auto add = [&]<uint32_t Index>() {
            static constexpr GroupTable kShifts(
                [](uint32_t group) { return Rule{}(group / 4 * 4 + Index) % 8; });
            const Words bytes = load_quads(
                [&](size_t quad) { return data + kBytes.words[Part * kLanes + 4 * quad + Index]; });
            codes[Index] |=
                ((bytes >> kShifts.from(Part * kLanes)) & 0x01010101 * ((1 << Bits) - 1)) << To;
        };
        add.template operator()<0>();
        add.template operator()<1>();
        add.template operator()<2>();
        add.template operator()<3>();
    }

    SI_ALWAYS_INLINE static Floats block_scale(const std::byte* data) {
        return splat_f16(load<uint16_t>(data + offsetof(Block, scale)));
    }

private:
    // Where the 16 bytes start that hold a field for this group's quad, or if they can for all.
    template <uint32_t Bits, class Rule>
    static constexpr uint32_t base(uint32_t group) {
        const bool fits = Rule{}(15) + Bits - Rule{}(0) / 8 * 8 <= 128;
        return smaller(Rule{}(fits ? 0 : group / 4 * 4) / 8, sizeof(Block) - 16);
    }
};

#define SI_BIT_OF(Block, member) (8 * uint32_t{offsetof(Block, member)})

// Q4_K and Q5_K.
template <class Block>
struct MinimumFormat : LargeFormat<Block> {
    static constexpr bool kHasHigh = requires(Block block) { block.high; };
    static constexpr int kBits = 4 + int{kHasHigh};

    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data) {
        constexpr size_t kFirstGroup = Part * kLanes;
        static constexpr GroupTable kRunShift([](uint32_t group) { return group / 4 * 2; });
        WeightSpan span;
        SI_UNROLL
        for (size_t half = 0; half < 2; ++half) {
            const Words codes = load_quads([&](size_t quad) {
                return data + offsetof(Block, codes) + (kFirstGroup / 4 + quad) * 32 + half * 16;
            });
            span.codes[half] = codes & kLowNibbles;
            span.codes[2 + half] = (codes >> 4) & kLowNibbles;
            if constexpr (kHasHigh) {
                const Words high = splat_quad(data + offsetof(Block, high) + half * 16) >>
                                   kRunShift.from(kFirstGroup);
                span.codes[half] |= (high << 4) & kFifthBits;
                span.codes[2 + half] |= (high << 3) & kFifthBits;
            }
        }
        transpose(span.codes);
        unpack_scales(data, kFirstGroup, span);
        return span;
    }

    // group_scale, in every lane at once. The lane's four bytes hold the low and the high bits of
    // its scale, and then of its minimum.
    SI_ALWAYS_INLINE static void unpack_scales(const std::byte* data, size_t first_group,
                                               WeightSpan& span) {
        static constexpr GroupTable kSources([](uint32_t group) {
            const uint32_t a = offsetof(Block, groups) + group / 2 % 4;
            const uint32_t b = a + 4;
            const uint32_t c = a + 8;
            return group < 8 ? a | a << 8 | b << 16 | b << 24 : c | a << 8 | c << 16 | b << 24;
        });
        static constexpr GroupTable kHighShift([](uint32_t group) { return group < 8 ? 8 : 10; });
        static constexpr GroupTable kMinShift([](uint32_t group) { return group < 8 ? 16 : 20; });
        const Words bytes = pick_bytes(splat_quad(data), kSources.from(first_group));
        const Words high = bytes >> kHighShift.from(first_group);
        const Words scale = (bytes & 15) | (high & 0x30);
        const Words minimum = ((bytes >> kMinShift.from(first_group)) & 15) | ((high >> 16) & 0x30);
        span.scale = to_floats(scale) * splat_f16(load<uint16_t>(data + offsetof(Block, scale)));
        span.offset =
            to_floats(minimum) * -splat_f16(load<uint16_t>(data + offsetof(Block, min_scale)));
    }
};

struct Q6Format : LargeFormat<BlockQ6_K> {
    static constexpr int kBits = 6;

    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data) {
        constexpr size_t kFirstGroup = Part * kLanes;
        // Two neighbouring quads read the same bytes, the second their upper nibbles.
        static constexpr GroupTable kNibbleShift([](uint32_t group) { return group / 4 % 2 * 4; });
        const auto field = [&](size_t offset, size_t half_bytes) {
            return load_quads([&](size_t quad) {
                       return data + offset + (kFirstGroup / 8 + quad / 2) * half_bytes;
                   }) >>
                   kNibbleShift.from(kFirstGroup);
        };
        constexpr uint32_t kHighBits = 0x30303030;
        WeightSpan span;
        SI_UNROLL
        for (size_t i = 0; i < 4; ++i) {
            const Words high = field(offsetof(BlockQ6_K, high) + i % 2 * 16, 32);
            span.codes[i] = (field(offsetof(BlockQ6_K, codes) + i * 16, 64) & kLowNibbles) |
                            ((high << (i < 2 ? 4 : 2)) & kHighBits);
        }
        transpose(span.codes);
        span.scale = load_i8(data + offsetof(BlockQ6_K, groups) + kFirstGroup) *
                     splat_f16(load<uint16_t>(data + offsetof(BlockQ6_K, scale)));
        span.offset = span.scale * -32;
        return span;
    }
};

// The rule for the two-bit codes of Q2_K and Q3_K.
template <class Block>
constexpr auto kTwoBitRuns = [](uint32_t group) {
    return SI_BIT_OF(Block, codes) + group / 8 * 256 + group % 2 * 128 + group / 2 % 4 * 2;
};

struct Q2Format : LargeFormat<BlockQ2_K> {
    static constexpr int kBits = 2;

    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data) {
        WeightSpan span = {};
        add_runs<Part, 2, 0>(data, kTwoBitRuns<BlockQ2_K>, span.codes);
        transpose(span.codes);
        const Words groups = field<Part, 8>(data, [](uint32_t group) { return 8 * group; });
        span.scale = to_floats(groups & 15) * block_scale(data);
        span.offset = to_floats(groups >> 4) *
                      -splat_f16(load<uint16_t>(data + offsetof(BlockQ2_K, min_scale)));
        return span;
    }
};

struct Q3Format : LargeFormat<BlockQ3_K> {
    static constexpr int kBits = 3;

    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data) {
        WeightSpan span = {};
        add_runs<Part, 2, 0>(data, kTwoBitRuns<BlockQ3_K>, span.codes);
        add_runs<Part, 1, 2>(
            data, [](uint32_t group) { return group % 2 * 128 + group / 2; }, span.codes);
        transpose(span.codes);
        const Words low = field<Part, 4>(data, [](uint32_t group) {
            return SI_BIT_OF(BlockQ3_K, groups) + group % 8 * 8 + group / 8 * 4;
        });
        const Words high = field<Part, 2>(data, [](uint32_t group) {
            return SI_BIT_OF(BlockQ3_K, groups_high) + group % 4 * 8 + group / 4 * 2;
        });
        span.scale = to_floats((low | high << 4) - 32) * block_scale(data);
        span.offset = span.scale * -4;
        return span;
    }
};

// For types with eight bytes to a group, where quad q of the span starts at address(q): each
// lane's first and second word.
template <class Address>
SI_ALWAYS_INLINE void load_word_pairs(const Address& address, Words (&pairs)[2]) {
    const Words front = load_quads(address);
    const Words back = load_quads([&](size_t quad) { return address(quad) + 16; });
    pairs[0] = pick_words<0, 2, 0, 2>(front, back);
    pairs[1] = pick_words<1, 3, 1, 3>(front, back);
}

struct Mq4V2Format : LargeFormat<BlockMq4V2> {
    static constexpr int kBits = 4;

    template <size_t Part>
    SI_ALWAYS_INLINE static WeightSpan unpack(const std::byte* data) {
        // Two bytes of the lane's word, each followed by a zero that takes its high nibble.
        static constexpr GroupTable kSpread(
            [](uint32_t group) { return 0x80018000 + group % 4 * 0x040004; });
        Words pairs[2];
        load_word_pairs(
            [&](size_t quad) {
                return data + offsetof(BlockMq4V2, codes) + Part * kLanes * 8 + quad * 32;
            },
            pairs);
        WeightSpan span;
        SI_UNROLL
        for (uint32_t j = 0; j < 4; ++j) {
            const Words spread = pick_bytes(pairs[j / 2], kSpread.from(0) + j % 2 * 0x020002);
            span.codes[j] = (spread | spread << 4) & kLowNibbles;
        }
        const Words halves = field<Part, 32>(data, [](uint32_t group) { return group / 8 * 32; });
        span.scale = low_f16(halves);
        span.offset = low_f16(halves >> 16);
        return span;
    }
};

}  // namespace sparkinfer::cpu::SI_SIMD
