// Tiles of the types in codebook_files.cuh, which hold the file's fields regrouped.
//
// So that no entry is looked up twice, lane t looks up group t of each block: its columns 8t to
// 8t + 7. For a pair, a lane thus has four groups, numbered 2 * block + row / 8. The planes are:
//   indices    Their low bytes. A word has one entry of each of the four groups.
//   signs      Bit i of each nibble belongs to group i. With seven signs the top nibble is spare,
//              and holds either the indices' ninth bits or a multiple.
//   high bits  The rest of the indices, and a group's single sign. Byte i belongs to group i.
//   multiples  A nibble each, unless the spare ones hold them.
//   scales     Each row's d.
#pragma once

#include "gpu/kernels/formats/codebook_files.cuh"

namespace sparkinfer::gpu {

// Turns the four lanes' groups of one row and block into the two words that PairCodes has of them.
// The first exchange interleaves neighbouring groups, and the second one deals out the words.
SI_DEVICE_FN void groups_to_code_order(uint32_t& first, uint32_t& second) {
    const uint32_t lane = unhoisted(lane_index());
    const bool is_odd = (lane & 1) != 0, is_upper = (lane & 2) != 0;
    const uint32_t kept = select_bytes(first, second, is_odd ? 0x7632 : 0x5410),
                   given = select_bytes(first, second, is_odd ? 0x5410 : 0x7632),
                   taken = shuffle_xor_bits(given, 1);
    const uint32_t selector = (is_odd ? 0x1504 : 0x5140) ^ (is_upper ? 0x2222 : 0);
    const uint32_t own = select_bytes(kept, taken, selector),
                   other = shuffle_xor_bits(select_bytes(kept, taken, selector ^ 0x2222), 2);
    first = is_upper ? other : own;
    second = is_upper ? own : other;
}

template <class File>
struct CodebookCodes {
    static constexpr uint32_t kEntries = File::kGroupEntries;
    static constexpr uint32_t kPlaneBytes = kTilePairs * kLanes * sizeof(uint32_t);
    static constexpr uint32_t kBytes = kEntries * kPlaneBytes;
    static constexpr bool kSigned = true;
    static constexpr uint32_t kTopStep = 1, kBottomStep = 1;

    static constexpr bool kSpareHasIndices = File::kSignBits == 7 && File::kIndexBits == 9;
    static constexpr bool kSpareHasMultiples = File::kSignBits == 7 && File::kIndexBits == 8;
    // Of a group, in the plane of high bits.
    static constexpr uint32_t kHighBits =
        kSpareHasIndices ? 0 : kEntries * (File::kIndexBits - 8) + (File::kSignBits == 1 ? 1 : 0);
    // These offsets count from the end of the indices, where the signs are.
    static constexpr uint32_t kHighPlane = File::kSignBits == 1 ? 0 : kPlaneBytes;
    static constexpr uint32_t kMultiples = kHighPlane + kHighBits * kPlaneBytes / 8;

    static SI_DEVICE_FN const void* table() { return File::table(); }

    // Gives this lane's groups, as [block][2 * (value / 4) + row / 8].
    static SI_DEVICE_FN void load_groups(const uint8_t* tile, const void* codebook, uint32_t lane,
                                         uint32_t pair, PairCodes& groups) {
        const uint32_t place = pair * kLanes + lane;
        uint32_t signs = 0, high = 0;
        if constexpr (File::kSignBits != 1) signs = element<uint32_t>(tile + kBytes, place);
        if constexpr (kSpareHasIndices) high = (signs >> 28) * 0x00204081;
        if constexpr (kHighBits != 0) {
            high = element<uint32_t>(tile + kBytes + kHighPlane,
                                     pair * kHighBits / 8 * kLanes + lane) >>
                   (pair * kHighBits % 8);
        }
        if constexpr (File::kSignBits == 7) signs = with_eighth_signs(signs);
        SI_UNROLL
        for (uint32_t entry = 0; entry < kEntries; ++entry) {
            const uint32_t low = element<uint32_t>(tile + entry * kPlaneBytes, place);
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                const uint32_t found = look_up_entry(codebook, low, high >> entry, i);
                if constexpr (kEntries == 2) {
                    groups[i / 2][2 * entry + i % 2] = with_signs(found, signs >> (4 * entry + i));
                } else {
                    constexpr Levels kLevels = levels_of([](uint32_t n) { return File::level(n); });
                    const uint32_t nibbles =
                        found | (File::kSignBits == 1
                                     ? (high >> (8 * i + 3) & 1) * 0x44444444
                                     : (i < 3 ? signs << (2 - i) : signs >> 1) & 0x44444444);
                    groups[i / 2][i % 2] =
                        select_bytes(kLevels.words[0], kLevels.words[1], nibbles);
                    groups[i / 2][2 + i % 2] =
                        select_bytes(kLevels.words[0], kLevels.words[1], nibbles >> 16);
                }
            }
        }
    }

    // A whole warp calls this.
    static SI_DEVICE_FN void load(const uint8_t* tile, const void* codebook, uint32_t lane,
                                  uint32_t pair, PairCodes& codes) {
        load_groups(tile, codebook, lane, pair, codes);
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            groups_to_code_order(codes[i / 2][i % 2], codes[i / 2][2 + i % 2]);
        }
    }

    // The nibble that holds the signs of a group's value.
    static SI_DEVICE_FN uint32_t sign_nibble(uint32_t value) {
        return kEntries == 2 ? value % 4 * 2 + value / 4 : value;
    }

private:
    // The top nibble of `parity` sums all eight, so adding it to the spare one leaves the sum of
    // the other seven there.
    static SI_DEVICE_FN uint32_t with_eighth_signs(uint32_t signs) {
        uint32_t parity = signs ^ signs << 16;
        parity ^= parity << 8;
        return signs ^ ((parity ^ parity << 4) & 0xf0000000);
    }

    // The entry whose index is in byte i of `low` and of `high`.
    static SI_DEVICE_FN uint32_t look_up_entry(const void* codebook, uint32_t low, uint32_t high,
                                               uint32_t i) {
        if constexpr (File::kIndexBits == 8) {
            return element<uint32_t>(codebook, pick_bytes(low, 0, 0x4440 + i));
        } else {
            constexpr uint32_t kMask = ((1U << (File::kIndexBits - 8)) - 1) * 0x01010101;
            const uint32_t offsets = 4 * pick_bytes(low, high & kMask, i < 2 ? 0x5140 : 0x7362);
            return element<uint32_t>(static_cast<const uint8_t*>(codebook) +
                                         (i % 2 == 0 ? offsets & 0xffff : offsets >> 16),
                                     0);
        }
    }

    // Negates the bytes whose lowest bit is set in `signs`. No magnitude is 0, so nothing carries.
    static SI_DEVICE_FN uint32_t with_signs(uint32_t magnitudes, uint32_t signs) {
        const uint32_t ones = signs & 0x01010101;
        return File::kHasOddLevels ? magnitudes ^ ones * 254 : (magnitudes ^ ones * 255) + ones;
    }
};

template <class File>
struct CodebookBlocks {
    using Codes = CodebookCodes<File>;
    static constexpr bool kQuantised = true;
    static constexpr bool kHasOffset = false;
    static constexpr bool kSplitScales = File::kScaleColumns < kBlock;
    static constexpr uint32_t kRowScales =
        Codes::kMultiples + (Codes::kSpareHasMultiples ? 0 : kLanes * (kSplitScales ? 4 : 2));

    template <class BlockAt>
    static SI_DEVICE_FN void pack(uint8_t* tile, const BlockAt& block_at) {
        const uint32_t lane = lane_index(), t = lane % 4;
        const uint8_t *top = block_at(lane / 4, 0), *bottom = block_at(lane / 4 + 8, 0);
        uint8_t* plane = tile + Codes::kBytes;
        // Lane t stores the multiples of pair t, in the order that `multiples` gives them.
        uint32_t fields = 0;
        for (uint32_t i = 0; i < (kSplitScales ? 8 : 4); ++i) {
            const uint32_t block = 2 * t + i / 2 % 2;
            fields |=
                File::multiple(i % 2 == 0 ? top : bottom, kSplitScales ? 2 * block + i / 4 : block)
                << (kSplitScales ? field_shift(i % 2, i / 2 % 2, i / 4) : 4 * i);
        }
        if constexpr (kSplitScales) {
            element<uint32_t>(plane + Codes::kMultiples, lane) = fields;
        } else if constexpr (!Codes::kSpareHasMultiples) {
            element<uint16_t>(plane + Codes::kMultiples, lane) = static_cast<uint16_t>(fields);
        }
        if (t == 0) {
            element<uint32_t>(plane + kRowScales, lane / 4) =
                File::row_scale(top) | File::row_scale(bottom) << 16;
        }
        pack_groups(tile, top, bottom, Codes::kSpareHasMultiples ? fields : 0);
    }

    static SI_DEVICE_FN PairScales scales(const uint8_t* plane, uint32_t g, uint32_t pair) {
        const uint32_t fields = multiples(plane, g, pair);
        const float2 rows = unpack_halves(element<uint32_t>(plane + kRowScales, g));
        PairScales result{};
        SI_UNROLL
        for (uint32_t half = 0; half < 2; ++half) {
            const float row = half == 0 ? rows.x : rows.y;
            const float2 lower = unpack_halves(factors(fields, half, 0)),
                         upper = unpack_halves(factors(fields, half, 1));
            result.lower[half][0] = row * lower.x;
            result.lower[half][1] = row * lower.y;
            result.upper[half][0] = row * upper.x;
            result.upper[half][1] = row * upper.y;
        }
        return result;
    }

    static SI_DEVICE_FN HalfScales half_scales(const uint8_t* plane, uint32_t g, uint32_t pair,
                                               float half_factor) {
        const uint32_t fields = multiples(plane, g, pair),
                       rows = halves_times(element<uint32_t>(plane + kRowScales, g), half_factor);
        HalfScales result{};
        SI_UNROLL
        for (uint32_t half = 0; half < 2; ++half) {
            result.lower[half] = fma_halves(factors(fields, half, 0), both_halves(rows, half), 0);
            result.upper[half] = fma_halves(factors(fields, half, 1), both_halves(rows, half), 0);
        }
        return result;
    }

private:
    static SI_LAYOUT uint32_t field_shift(uint32_t half, uint32_t block, uint32_t upper) {
        return 16 * block + (kSplitScales ? 8 * upper : 0) + 4 * half;
    }

    // A pair's multiples, each at its field_shift.
    static SI_DEVICE_FN uint32_t multiples(const uint8_t* plane, uint32_t g, uint32_t pair) {
        const uint32_t place = g * kTilePairs + pair;
        if constexpr (kSplitScales) {
            return element<uint32_t>(plane + Codes::kMultiples, place);
        } else if constexpr (Codes::kSpareHasMultiples) {
            const auto of_blocks = [&](uint32_t half) {
                return pick_bytes(element<uint32_t>(plane, half * kLanes + place),
                                  element<uint32_t>(plane, (2 + half) * kLanes + place), 0x7733);
            };
            return (of_blocks(0) >> 4 & 0x000f000f) | (of_blocks(1) & 0xfff0fff0);
        } else {
            return pick_bytes(element<uint16_t>(plane + Codes::kMultiples, place), 0, 0x4140);
        }
    }

    // Gives kUnit * (2 * multiple + 1) for a row's two blocks, as exact halves.
    static SI_DEVICE_FN uint32_t factors(uint32_t fields, uint32_t half, uint32_t upper) {
        return fma_halves((fields >> field_shift(half, 0, upper) & 0x000f000f) | 0x64006400,
                          constant_halves(2 * File::kUnit), constant_halves(-2047 * File::kUnit));
    }

    // The spare nibble of pair i takes nibble i of `spare`.
    static SI_DEVICE_FN void pack_groups(uint8_t* tile, const uint8_t* top, const uint8_t* bottom,
                                         uint32_t spare) {
        constexpr uint32_t kEntries = Codes::kEntries, kHighBits = Codes::kHighBits;
        const uint32_t lane = lane_index();
        uint8_t* plane = tile + Codes::kBytes;
        uint32_t high = 0;
        SI_NO_UNROLL
        for (uint32_t pair = 0; pair < kTilePairs; ++pair) {
            const uint32_t place = pair * kLanes + lane, high_shift = pair * kHighBits % 8;
            uint32_t signs = spare >> (4 * pair) << 28;
            if (high_shift == 0) high = 0;
            SI_NO_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                const uint8_t* block = i % 2 == 0 ? top : bottom;
                const uint32_t group = 8 * pair + i / 2 * 4 + lane % 4,
                               bits = File::signs(block, group);
                uint32_t rest = File::kSignBits == 1 ? bits << 3 : 0;
                for (uint32_t entry = 0; entry < kEntries; ++entry) {
                    const uint32_t index = File::index(block, kEntries * group + entry);
                    tile[entry * Codes::kPlaneBytes + 4 * place + i] = static_cast<uint8_t>(index);
                    rest |= index >> 8 << entry;
                }
                high |= rest << (8 * i + high_shift);
                if (Codes::kSpareHasIndices) signs |= rest << (28 + i);
                for (uint32_t value = 0; value < 8; ++value) {
                    signs |= (bits >> value & 1) << (4 * Codes::sign_nibble(value) + i);
                }
            }
            if (File::kSignBits != 1) element<uint32_t>(plane, place) = signs;
            if (kHighBits != 0) {
                element<uint32_t>(plane + Codes::kHighPlane, pair * kHighBits / 8 * kLanes + lane) =
                    high;
            }
        }
    }
};

}  // namespace sparkinfer::gpu
