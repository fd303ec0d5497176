// The grids of the IQ1, IQ2 and IQ3 formats, and how each instruction set looks their entries up.
//
// An entry has a level for each of eight or four values, in `Bits` bits each. The halves of a word
// hold the numbers of two entries, which become one or two octets. An octet has the levels of eight
// values in a word's nibbles: value i is in byte i % 4, and the last four are in the high nibbles.
#pragma once

#include <type_traits>

#include "cpu/simd/vector.h"

namespace sparkinfer::cpu::SI_SIMD {

template <uint32_t Bits>
consteval uint32_t as_nibbles(uint32_t entry) {
    uint32_t nibbles = 0;
    for (uint32_t i = 0; i < 16 / Bits; ++i) {
        nibbles |= (entry >> i * Bits & ((1 << Bits) - 1)) << (i % 4 * 8 + i / 4 * 4);
    }
    return nibbles;
}

// Reads an entry at a time. That is quicker than a gather instruction, which keeps an AMD processor
// from starting any other work.
template <uint32_t Bits, size_t Entries>
class LoadedGrid {
public:
    static constexpr size_t kOctets = 4 / Bits;

    consteval explicit LoadedGrid(const uint16_t (&grid)[Entries], uint32_t factor = 1) {
        for (size_t i = 0; i < Entries; ++i) {
            entries_[i] = as_nibbles<Bits>(grid[i]) * factor;
            if (kOctets == 1) entries_[Entries + i] = entries_[i] << 4;
        }
    }

    template <size_t Count>
    SI_ALWAYS_INLINE void prepare(Words (&/*numbers*/)[Count]) const {}

    SI_ALWAYS_INLINE void read(const Words& numbers, Words (&octets)[kOctets]) const {
        const auto both = [&](size_t lane) {
            return load<uint32_t>(reinterpret_cast<const std::byte*>(&numbers) + 4 * lane);
        };
        const uint32_t* seconds = entries_ + (kOctets == 1 ? Entries : 0);
        const Words first = make_words([&](size_t lane) { return entries_[both(lane) & 0xffff]; });
        const Words second = make_words([&](size_t lane) { return seconds[both(lane) >> 16]; });
        if constexpr (kOctets == 2) {
            octets[0] = first;
            octets[1] = second;
        } else {
            octets[0] = first | second;
        }
    }

private:
    // Entries of four values come twice, the second time in the high nibbles.
    uint32_t entries_[kOctets == 1 ? 2 * Entries : Entries] = {};
};

#ifdef SI_SET_AVX512
// Permutes 16-bit entries in registers, for a whole block at once.
template <uint32_t Bits, size_t Entries>
class PermutedGrid {
public:
    static constexpr size_t kOctets = 4 / Bits;

    // The levels of an octet's high half lie in the gaps between those of its low half.
    consteval explicit PermutedGrid(const uint16_t (&grid)[Entries]) {
        for (size_t i = 0; i < Entries; ++i) {
            const uint32_t nibbles = as_nibbles<Bits>(grid[i]);
            entries_[i] = static_cast<uint16_t>(nibbles | nibbles >> 16 << Bits);
        }
    }

    // Leaves the first entry's levels in their places, and the second's in the gaps.
    template <size_t Count>
    SI_ALWAYS_INLINE void prepare(Words (&numbers)[Count]) const {
        constexpr uint32_t kGaps = Bits == 2 ? 0xcccc : 0xf0f0;
        SI_NO_UNROLL
        for (Words& each : numbers) {
            const Words halves = look_up_halves<Entries>(entries_, each);
            const Words swapped = (halves ^ halves >> (16 - Bits)) & kGaps;
            each = halves ^ swapped ^ swapped << (16 - Bits);
        }
    }

    SI_ALWAYS_INLINE void read(const Words& prepared, Words (&octets)[kOctets]) const {
        if constexpr (kOctets == 2) {
            octets[0] = prepared & 0x33333333;
            octets[1] = prepared >> 2 & 0x33333333;
        } else {
            octets[0] = prepared;
        }
    }

private:
    alignas(kCacheLine) uint16_t entries_[Entries] = {};
};

// A larger grid would not stay in the registers.
template <uint32_t Bits, size_t Entries>
using Grid =
    std::conditional_t<Entries <= 512, PermutedGrid<Bits, Entries>, LoadedGrid<Bits, Entries>>;
#else
template <uint32_t Bits, size_t Entries>
using Grid = LoadedGrid<Bits, Entries>;
#endif

}  // namespace sparkinfer::cpu::SI_SIMD
