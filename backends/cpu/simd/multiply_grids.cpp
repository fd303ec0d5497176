// The IQ1, IQ2 and IQ3 formats, which store the numbers of a grid's entries. In IQ2 and IQ3, each
// value's sign joins its level in a nibble.
#include "common/codebooks.h"
#include "cpu/simd/grid.h"
#include "cpu/simd/levels.h"
#include "cpu/simd/simd_kernels.h"

namespace sparkinfer::cpu::SI_SIMD {
namespace {

using namespace codebooks;

// Its levels count quarters, which leaves room below them for IQ1_M's eighths.
constexpr LoadedGrid<2, 2048> kIq1(kIq1Grid, 4);
constexpr Grid<2, 256> kIq2Xxs(kIq2XxsGrid);
constexpr Grid<2, 512> kIq2Xs(kIq2XsGrid);
constexpr Grid<2, 1024> kIq2S(kIq2SGrid);
constexpr Grid<4, 256> kIq3Xxs(kIq3XxsGrid);
constexpr Grid<4, 512> kIq3S(kIq3SGrid);

// Any bit of a nibble above those of its level is a minus.
template <int Bits, int Divisor = 1, size_t Count>
consteval Levels<Bits> mirrored(const int8_t (&levels)[Count]) {
    constexpr uint32_t kPositive = Count > 4 ? 8 : 4;
    return Levels<Bits>([&](uint32_t i) {
        return levels[i % kPositive % Count] / (i < kPositive ? Divisor : -Divisor);
    });
}

constexpr auto kIq2Codes = mirrored<7>(kIq2Levels);
// Its levels are all even, and AVX2 multiplies narrower codes in fewer instructions.
constexpr auto kIq3XxsHalves = mirrored<6, 2>(kIq3XxsLevels);
constexpr auto kIq3SCodes = mirrored<5>(kIq3SLevels);

// Bytes `first` and `first + 1` of the field at `offset`, one in each half of a word.
template <class Source>
SI_ALWAYS_INLINE Words byte_pair(const Source& source, size_t offset, size_t first) {
    return own_bytes(source.word(offset + first / 4 * 4), first % 4, kZeroByte, first % 4 + 1);
}

// `count` bits from bit `first` of each word and from `stride` bits on, as the bits that follow
// those of byte_pair. Both lie in one byte.
SI_ALWAYS_INLINE Words high_pair(Words fields, uint32_t first, uint32_t count, uint32_t stride) {
    const Words both = own_bytes(fields, first / 8, kZeroByte, first / 8);
    return multiply_halves(both, 256 >> first % 8, 256 >> (first % 8 + stride)) &
           ((1U << count) - 1) * 0x01000100;
}

SI_ALWAYS_INLINE void split_octet(Words octet, Words* nibbles) {
    nibbles[0] = octet & kLowNibbles;
    nibbles[1] = (octet >> 4) & kLowNibbles;
}

// complete_signs, for the seven in each byte.
SI_ALWAYS_INLINE Words with_eighth_signs(Words sevens) {
    static constexpr uint32_t kParities[4] = {0x00808000, 0x80000080, 0x80000080, 0x00808000};
    return sevens | pick_bytes(splat_quad(kParities), (sevens ^ sevens >> 4) & kLowNibbles);
}

SI_ALWAYS_INLINE Words signs_of_tail(Words tail) {
    const Words halves = (tail & 0xffff) | (tail << 2 & 0xffff0000);
    return with_eighth_signs((halves & 0x007f007f) | (halves << 1 & 0x7f007f00));
}

// A block as its entries' numbers and its groups' scales, which are each an odd count of units.
//
// Every step from the file's bytes to a product waits long for the one before, and a processor
// looks only so far ahead. So a format first takes the whole block apart in short, independent
// steps. Its groups then differ only in their addresses, and share one small loop.
template <si_type Type, int Bits, size_t GroupColumns, const auto& kGrid>
class GridFormat : public Format<Type, Bits, GroupColumns, 4> {
public:
    static constexpr bool kUnrolls = false;

protected:
    // numbers(i) has those of entries 2i and 2i + 1, and a group's scale is 2 * steps(i) + 1 units.
    template <class Numbers, class Steps>
    SI_ALWAYS_INLINE void take_apart(Floats unit, const Numbers& numbers, const Steps& steps) {
        SI_UNROLL
        for (size_t i = 0; i < kPairs; ++i) numbers_[i] = numbers(i);
        SI_UNROLL
        for (size_t i = 0; i < GridFormat::kGroups; ++i) {
            scales[i] = fma(to_floats(steps(i)), unit + unit, unit);
        }
        kGrid.prepare(numbers_);
    }

    // Calls use(i, octet) for each octet of a group.
    template <class Use>
    SI_ALWAYS_INLINE void for_each_octet(size_t group, const Use& use) const {
        constexpr size_t kGroupPairs = kPairs / GridFormat::kGroups;
        SI_UNROLL
        for (uint32_t pair = 0; pair < kGroupPairs; ++pair) {
            Words octets[kOctets];
            kGrid.read(numbers_[kGroupPairs * group + pair], octets);
            SI_UNROLL
            for (uint32_t i = 0; i < kOctets; ++i) use(kOctets * pair + i, octets[i]);
        }
    }

    Floats scales[GridFormat::kGroups];

private:
    static constexpr size_t kOctets = kGrid.kOctets, kPairs = kLargeBlock / 8 / kOctets;
    Words numbers_[kPairs];
};

// The IQ1 formats' codes are the grid's own levels, so they need no shuffle.
struct Iq1S : GridFormat<SI_TYPE_IQ1_S, 4, 32, kIq1> {
    Floats offsets[kGroups];

    SI_ALWAYS_INLINE explicit Iq1S(const Source& block) {
        constexpr size_t kWords = offsetof(BlockIq1S, groups);
        take_apart(
            block.scale * 0.25F,
            [&](size_t i) {
                return byte_pair(block, offsetof(BlockIq1S, entries), 2 * i) |
                       high_pair(block.word(kWords + i / 4 * 4) >> i % 2 * 6, i / 2 % 2 * 16, 3, 3);
            },
            [&](size_t i) { return block.bits(kWords, 16 * i + 12, 3); });
        SI_UNROLL
        for (size_t i = 0; i < kGroups; ++i) {
            const Floats minus = to_floats(block.bits(kWords, 16 * i + 15, 1));
            offsets[i] = scales[i] * fma(minus, splat(-1), splat(-3.5F));
        }
    }

    SI_ALWAYS_INLINE Unpacked group(size_t index) const {
        Unpacked result;
        for_each_octet(index,
                       [&](uint32_t i, Words octet) { split_octet(octet, result.codes + 2 * i); });
        result.scale = scales[index];
        result.offset = offsets[index];
        return result;
    }
};

struct Iq1M : GridFormat<SI_TYPE_IQ1_M, 4, 16, kIq1> {
    // A quarter is added unless an entry's eighth is a minus. Each byte has that in bit 0 for a
    // group's first entry, and in bit 4 for its second.
    Words pluses[kGroups];

    SI_ALWAYS_INLINE explicit Iq1M(const Source& block) {
        constexpr size_t kSteps = offsetof(BlockIq1M, groups);
        const auto high = [&](size_t i) {
            return block.word(offsetof(BlockIq1M, high) + i / 4 * 4);
        };
        const Words half = block.bits(kSteps, 12, 4) | block.bits(kSteps, 28, 4) << 4 |
                           block.bits(kSteps, 44, 4) << 8 | block.bits(kSteps, 60, 4) << 12;
        take_apart(
            low_f16(half) * 0.25F,
            [&](size_t i) {
                return byte_pair(block, 0, 2 * i) | high_pair(high(i), i % 4 * 8, 3, 4);
            },
            [&](size_t i) { return block.bits(kSteps, i / 4 * 16 + i % 4 * 3, 3); });
        SI_UNROLL
        for (size_t i = 0; i < kGroups; ++i) {
            pluses[i] = own_bytes(~high(i) >> 3 & 0x11 * kEachByte, i % 4, i % 4, i % 4, i % 4);
        }
    }

    SI_ALWAYS_INLINE Unpacked group(size_t index) const {
        Unpacked result;
        for_each_octet(index, [&](uint32_t i, Words octet) {
            const Words plus = pluses[index];
            result.codes[2 * i] = (octet | (i == 0 ? plus : plus >> 4)) & kLowNibbles;
            result.codes[2 * i + 1] =
                (i == 0 ? octet >> 4 | plus : (octet | plus) >> 4) & kLowNibbles;
        });
        result.scale = scales[index];
        result.offset = result.scale * -4.5F;
        return result;
    }
};

template <si_type Type, size_t GroupColumns, const auto& kGrid>
class Iq2 : public GridFormat<Type, kIq2Codes.kBits, GroupColumns, kGrid> {
public:
    SI_ALWAYS_INLINE auto group(size_t index) const {
        NibbleGroup<kIq2Codes, GroupColumns> result(this->scales[index]);
        this->for_each_octet(index, [&](uint32_t i, Words octet) {
            const uint32_t plain = i % 2 * 2, moved = plain + 1;
            const Words signs = signs_[GroupColumns / 16 * index + i / 2];
            const Words minuses = own_bytes(signs, moved, moved, plain, plain) & 0x88448844;
            split_octet(octet | minuses, result.nibbles + 2 * i);
        });
        return result;
    }

protected:
    // Takes the signs of 16 values from two bytes of `signs`. Each byte is kept with a copy that is
    // two bits higher, so that every sign lies above a level's bits in one or the other.
    SI_ALWAYS_INLINE void keep_signs(size_t index, Words signs, uint32_t first, uint32_t second) {
        signs_[index] = multiply_halves(own_bytes(signs, first, kZeroByte, second), 0x401, 0x401);
    }

private:
    Words signs_[kLargeBlock / 16];
};

template <si_type Type, const auto& kGrid, const auto& kCodes>
struct Iq3 : GridFormat<Type, kCodes.kBits, 32, kGrid> {
    Words signs[Iq3::kGroups];

    SI_ALWAYS_INLINE auto group(size_t index) const {
        NibbleGroup<kCodes, 32> result(this->scales[index]);
        this->for_each_octet(index, [&](uint32_t i, Words octet) {
            // Each nibble keeps its own value's sign, which the addition carries to the top bit.
            const Words carried = (own_bytes(signs[index], i, i, i, i) & 0x88442211) + 0x00446677;
            split_octet(octet | (carried & 0x88888888), result.nibbles + 2 * i);
        });
        return result;
    }
};

struct Iq2Xxs : Iq2<SI_TYPE_IQ2_XXS, 32, kIq2Xxs> {
    SI_ALWAYS_INLINE explicit Iq2Xxs(const Source& block) {
        constexpr size_t kFirst = offsetof(BlockIq2Xxs, groups);
        const auto tail = [&](size_t i) { return block.word(kFirst + 8 * i + 4); };
        take_apart(
            block.scale * 0.125F,
            [&](size_t i) { return byte_pair(block, kFirst + i / 2 * 8, i % 2 * 2); },
            [&](size_t i) { return tail(i) >> 28; });
        SI_UNROLL
        for (size_t i = 0; i < kGroups; ++i) {
            const Words signs = signs_of_tail(tail(i));
            keep_signs(2 * i, signs, 0, 1);
            keep_signs(2 * i + 1, signs, 2, 3);
        }
    }
};

struct Iq2Xs : Iq2<SI_TYPE_IQ2_XS, 16, kIq2Xs> {
    SI_ALWAYS_INLINE explicit Iq2Xs(const Source& block) {
        const auto entries = [&](size_t i) {
            return block.word(offsetof(BlockIq2Xs, entries) + 4 * i);
        };
        take_apart(
            block.scale * 0.125F, [&](size_t i) { return entries(i) & 0x01ff01ff; },
            [&](size_t i) { return block.bits(offsetof(BlockIq2Xs, groups), 4 * i, 4); });
        SI_UNROLL
        for (size_t i = 0; i < kGroups; i += 2) {
            const Words both = with_eighth_signs((entries(i) >> 9 & 0x007f007f) |
                                                 (entries(i + 1) >> 1 & 0x7f007f00));
            keep_signs(i, both, 0, 2);
            keep_signs(i + 1, both, 1, 3);
        }
    }
};

struct Iq2S : Iq2<SI_TYPE_IQ2_S, 16, kIq2S> {
    SI_ALWAYS_INLINE explicit Iq2S(const Source& block) {
        take_apart(
            block.scale * 0.125F,
            [&](size_t i) {
                return byte_pair(block, offsetof(BlockIq2S, entries), 2 * i) |
                       high_pair(block.word(offsetof(BlockIq2S, high) + i / 8 * 4), i % 8 * 4, 2,
                                 2);
            },
            [&](size_t i) { return block.bits(offsetof(BlockIq2S, groups), 4 * i, 4); });
        SI_UNROLL
        for (size_t i = 0; i < kGroups; ++i) {
            keep_signs(i, block.word(offsetof(BlockIq2S, signs) + i / 2 * 4), i % 2 * 2,
                       i % 2 * 2 + 1);
        }
    }
};

struct Iq3Xxs : Iq3<SI_TYPE_IQ3_XXS, kIq3Xxs, kIq3XxsHalves> {
    SI_ALWAYS_INLINE explicit Iq3Xxs(const Source& block) {
        const auto tail = [&](size_t i) {
            return block.word(offsetof(BlockIq3Xxs, tails) + 4 * i);
        };
        take_apart(
            block.scale * 0.5F,
            [&](size_t i) { return byte_pair(block, offsetof(BlockIq3Xxs, entries), 2 * i); },
            [&](size_t i) { return tail(i) >> 28; });
        SI_UNROLL
        for (size_t i = 0; i < kGroups; ++i) signs[i] = signs_of_tail(tail(i));
    }
};

struct Iq3S : Iq3<SI_TYPE_IQ3_S, kIq3S, kIq3SCodes> {
    SI_ALWAYS_INLINE explicit Iq3S(const Source& block) {
        take_apart(
            block.scale,
            [&](size_t i) {
                return byte_pair(block, offsetof(BlockIq3S, entries), 2 * i) |
                       high_pair(block.word(offsetof(BlockIq3S, high) + i / 16 * 4), i % 16 * 2, 1,
                                 1);
            },
            [&](size_t i) { return block.bits(offsetof(BlockIq3S, groups), 4 * i, 4); });
        SI_UNROLL
        for (size_t i = 0; i < kGroups; ++i)
            signs[i] = block.word(offsetof(BlockIq3S, signs) + 4 * i);
    }
};

}  // namespace

Multiply find_grid_multiply(si_type weights) {
    switch (weights) {
        case SI_TYPE_IQ1_S: return multiply_strips<Iq1S>;
        case SI_TYPE_IQ1_M: return multiply_strips<Iq1M>;
        case SI_TYPE_IQ2_XXS: return multiply_strips<Iq2Xxs>;
        case SI_TYPE_IQ2_XS: return multiply_strips<Iq2Xs>;
        case SI_TYPE_IQ2_S: return multiply_strips<Iq2S>;
        case SI_TYPE_IQ3_XXS: return multiply_strips<Iq3Xxs>;
        case SI_TYPE_IQ3_S: return multiply_strips<Iq3S>;
        default: return nullptr;
    }
}

}  // namespace sparkinfer::cpu::SI_SIMD
