// What the formats share whose values are looked up: each comes down to a nibble for every value,
// which one byte shuffle turns into its code.
#pragma once

#include "cpu/simd/multiply_strips.h"

namespace sparkinfer::cpu::SI_SIMD {

// The 16 signed values of a nibble, as unsigned codes of `Bits` bits.
//
// Where codes of 8 bits take two planes, a nibble can be its own second plane, which saves a
// shuffle. That needs levels that rise by about 16, and leaves remainders of up to five bits.
template <int Bits>
struct Levels {
    static constexpr int kBits = Bits;
    static constexpr bool kHasRemainders = kPlanes<Bits> == 2;
    int zero = 1 << (Bits - 1);
    uint8_t codes[16] = {}, remainders[16] = {};

    template <class Rule>
    consteval explicit Levels(Rule rule) {
        for (int i = 0; kHasRemainders && i < 16; ++i) {
            if (rule(i) + zero < 16 * i) zero = 16 * i - rule(i);
        }
        for (int i = 0; i < 16; ++i) {
            codes[i] = static_cast<uint8_t>(rule(i) + zero);
            remainders[i] = static_cast<uint8_t>(codes[i] - 16 * i);
            if (kHasRemainders && remainders[i] >= 32) __builtin_trap();  // fails the compilation
        }
    }
};

// A group whose codes are looked up only as they are used. It serves wherever a Group does.
template <const auto& kLevels, size_t Columns>
struct NibbleGroup {
    static constexpr size_t kLongestRun = kLevels.kHasRemainders ? 4 : 8;
    Words nibbles[Columns / 4];
    Floats scale, offset;

    SI_ALWAYS_INLINE explicit NibbleGroup(Floats unit)
        : scale(unit), offset(unit * static_cast<float>(-kLevels.zero)) {}

    SI_ALWAYS_INLINE Words code(size_t j) const {
        return pick_bytes(splat_quad(kLevels.codes), nibbles[j]);
    }
};

template <int Bits, const auto& kLevels, size_t Columns>
SI_ALWAYS_INLINE Words streamed_word(const NibbleGroup<kLevels, Columns>& group, size_t plane,
                                     size_t j) {
    if constexpr (!kLevels.kHasRemainders) return operand_word<Bits>(group, plane, j);
    return plane == 0 ? pick_bytes(splat_quad(kLevels.remainders), group.nibbles[j])
                      : group.nibbles[j];
}

}  // namespace sparkinfer::cpu::SI_SIMD
