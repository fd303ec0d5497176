// What the formats share whose values are looked up: each comes down to a nibble for every value,
// which one byte shuffle turns into its code.
#pragma once

#include "cpu/simd/multiply_strips.h"

namespace sparkinfer::cpu::SI_SIMD {

// The 16 signed values of a nibble, as unsigned codes of `Bits` bits.
template <int Bits>
struct Levels {
    static constexpr int kBits = Bits, kZero = 1 << (Bits - 1);
    uint8_t planes[kPlanes<Bits>][16] = {};

    template <class Rule>
    consteval explicit Levels(Rule rule) {
        for (uint32_t i = 0; i < 16; ++i) {
            const int code = rule(i) + kZero;
            planes[0][i] = static_cast<uint8_t>(kPlanes<Bits> == 2 ? code & 15 : code);
            if constexpr (kPlanes<Bits> == 2) planes[1][i] = static_cast<uint8_t>(code >> 4);
        }
    }

    template <size_t Count>
    SI_ALWAYS_INLINE Operand<Bits, 4 * Count> look_up(const Words (&nibbles)[Count],
                                                      Floats scale) const {
        Operand<Bits, 4 * Count> result;
        SI_UNROLL
        for (size_t j = 0; j < kPlanes<Bits> * Count; ++j) {
            result.codes[j] = pick_bytes(splat_quad(planes[j / Count]), nibbles[j % Count]);
        }
        result.scale = scale;
        result.offset = scale * float{-kZero};
        return result;
    }
};

}  // namespace sparkinfer::cpu::SI_SIMD
