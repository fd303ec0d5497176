// IQ1_S, in exactly the file's bytes. Each 8 values are an entry of a codebook over -1, 0 and 1,
// and a weight is d * (2s + 1) * (entry + or - 1/8), with s and the sign set for each block.
//
// A row has 48 bits for each side of a pair, the side being its even or its odd groups of 8: four
// 11-bit indices, then s and the sign of the pair's first or second block. The low 32 bits make one
// plane, the high 16 another, and each row's d a third.
#pragma once

#include "gpu/kernels/formats/codes.cuh"

namespace sparkinfer::gpu {

// An entry has the 2-bit codes of its even values in one byte, and the odd ones' in the other.
struct alignas(16) TernaryBook {
    uint16_t entries[kTernaryEntries];
};

SI_LAYOUT TernaryBook ternary_book(const uint16_t (&grid)[kTernaryEntries]) {
    TernaryBook book{};
    for (uint32_t i = 0; i < 8 * kTernaryEntries; ++i) {
        book.entries[i / 8] |=
            static_cast<uint16_t>((grid[i / 8] >> (i % 8 * 2) & 3) << (i % 2 * 8 + i % 8 / 2 * 2));
    }
    return book;
}

SI_SHARED_TABLE TernaryBook kTernaryBook = ternary_book(codebooks::kIq1Grid);

struct TernaryCodes {
    static constexpr uint32_t kBytes = kLanes * sizeof(uint4);
    static constexpr bool kSigned = false;
    static constexpr uint32_t kTopStep = 1, kBottomStep = 1;

    // Free of bank conflicts whether a warp reads one pair or all four.
    static SI_DEVICE_FN uint32_t place(uint32_t g, uint32_t pair) {
        return pair * 8 + (g ^ 2 * pair);
    }

    static SI_DEVICE_FN uint32_t index(uint32_t low, uint32_t high, uint32_t step) {
        return (step < 2    ? low >> (11 * step)
                : step == 2 ? low >> 22 | high << 10
                            : high >> 1) &
               2047;
    }

    static SI_DEVICE_FN const void* table() { return &kTernaryBook; }

    // Each byte of these words has the codes of all four lanes of row g, two bits each.
    static SI_DEVICE_FN void load_packed(const uint8_t* tile, const void* codebook, uint32_t g,
                                         uint32_t pair, PairCodes& packed) {
        const uint4 low = element<uint4>(tile, place(g, pair));
        const uint2 high = element<uint2>(tile + kBytes, place(g, pair));
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            const bool top = i % 2 == 0;
            const uint32_t even = index(top ? low.x : low.z, top ? high.x : high.y, i / 2),
                           odd = index(top ? low.y : low.w, (top ? high.x : high.y) >> 16, i / 2);
            packed[i / 4][i % 4] = pick_bytes(element<uint16_t>(codebook, even),
                                              element<uint16_t>(codebook, odd), 0x5140);
        }
    }

    // A code is the entry's value plus 1.
    static SI_DEVICE_FN void load(const uint8_t* tile, const void* codebook, uint32_t lane,
                                  uint32_t pair, PairCodes& codes) {
        load_packed(tile, codebook, lane / 4, pair, codes);
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            codes[i / 4][i % 4] = codes[i / 4][i % 4] >> (lane % 4 * 2) & 0x03030303;
        }
    }
};

struct TernaryBlocks {
    using Codes = TernaryCodes;
    static constexpr bool kQuantised = true;
    static constexpr bool kHasOffset = true;
    static constexpr bool kSplitScales = false;
    static constexpr uint32_t kRowScales = kLanes * sizeof(uint2);

    template <class BlockAt>
    static SI_DEVICE_FN void pack(uint8_t* tile, const BlockAt& block_at) {
        const uint32_t g = lane_index() / 4, pair = lane_index() % 4, place = Codes::place(g, pair);
        SI_NO_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            const uint8_t* block = block_at(g + i / 2 * 8, 0);
            const auto fields = [&](uint32_t n) {
                return file_half(block + 34 + 4 * pair + 2 * n);
            };
            uint64_t bits = uint64_t{fields(i % 2) >> 12} << 44;
            for (uint32_t step = 0; step < 4; ++step) {
                const uint32_t group = 2 * step + i % 2;
                bits |= uint64_t{block[2 + 8 * pair + group] |
                                 (fields(step / 2) >> (group % 4 * 3) & 7) << 8}
                        << (11 * step);
            }
            element<uint32_t>(tile, 4 * place + i) = static_cast<uint32_t>(bits);
            element<uint16_t>(tile + Codes::kBytes, 4 * place + i) =
                static_cast<uint16_t>(bits >> 32);
            if (pair == 0) {
                element<uint16_t>(tile + Codes::kBytes + kRowScales, 2 * g + i / 2) =
                    static_cast<uint16_t>(file_half(block));
            }
        }
    }

    // For a row's two blocks, as exact halves: 2s + 1, and the signed eighth.
    static SI_DEVICE_FN uint32_t multiples(uint32_t high) {
        return fma_halves((high >> 12 & 0x00070007) | 0x64006400, constant_halves(2),
                          constant_halves(-2047));
    }
    static SI_DEVICE_FN uint32_t eighths(uint32_t high) {
        return (high & 0x80008000) | constant_halves(0.125F);
    }
    static SI_DEVICE_FN uint32_t code_offsets(uint32_t high) {
        return fma_halves(eighths(high), constant_halves(1), constant_halves(-1));
    }

    static SI_DEVICE_FN PairScales scales(const uint8_t* plane, uint32_t g, uint32_t pair) {
        const uint2 high = element<uint2>(plane, Codes::place(g, pair));
        const float2 rows = unpack_halves(element<uint32_t>(plane + kRowScales, g));
        PairScales result;
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            const float2 odd = unpack_halves(multiples(i < 2 ? high.x : high.y)),
                         offsets = unpack_halves(code_offsets(i < 2 ? high.x : high.y));
            const float scale = (i < 2 ? rows.x : rows.y) * (i % 2 == 0 ? odd.x : odd.y);
            result.upper[i / 2][i % 2] = result.lower[i / 2][i % 2] = scale;
            result.offset[i / 2][i % 2] = scale * (i % 2 == 0 ? offsets.x : offsets.y);
        }
        return result;
    }

    // The offsets suit the codes, or else the entries themselves.
    template <bool kOfCodes = true>
    static SI_DEVICE_FN HalfScales half_scales(const uint8_t* plane, uint32_t g, uint32_t pair,
                                               float half_factor) {
        const uint2 high = element<uint2>(plane, Codes::place(g, pair));
        const uint32_t rows = halves_times(element<uint32_t>(plane + kRowScales, g), half_factor);
        HalfScales result;
        SI_UNROLL
        for (uint32_t i = 0; i < 2; ++i) {
            const uint32_t bits = i == 0 ? high.x : high.y;
            result.upper[i] = result.lower[i] =
                fma_halves(multiples(bits), both_halves(rows, i), 0);
            result.offset[i] =
                fma_halves(result.lower[i], kOfCodes ? code_offsets(bits) : eighths(bits), 0);
        }
        return result;
    }
};

// For prefill: an entry is 8 halves.
SI_DEVICE_FN void stage_ternary_halves(uint8_t* codebook) {
    for (uint32_t i = thread_index(); i < kTernaryEntries; i += block_threads()) {
        const uint32_t entry = codebooks::kIq1Grid[i];
        const auto pair = [&](uint32_t shift) {
            return pack_halves(static_cast<float>(entry >> shift & 3) - 1,
                               static_cast<float>(entry >> (shift + 2) & 3) - 1);
        };
        element<uint4>(codebook, i) = {pair(0), pair(4), pair(8), pair(12)};
    }
}

// As half_fragments. Each lane points at one entry, and load_matrices deals out the values.
SI_DEVICE_FN void ternary_fragments(const uint8_t* tile, const uint8_t* codebook, uint32_t lane,
                                    uint32_t pair, float factor, uint32_t (&fragments)[4][4]) {
    using Codes = TernaryCodes;
    const uint32_t mine = 4 * Codes::place(lane % 8, pair) + lane / 8 % 2 * 2 + lane / 16;
    const uint32_t low = element<uint32_t>(tile, mine),
                   high = element<uint16_t>(tile + Codes::kBytes, mine);
    const HalfScales scales =
        TernaryBlocks::half_scales<false>(tile + Codes::kBytes, lane / 4, pair, factor);
    SI_UNROLL
    for (uint32_t step = 0; step < 4; ++step) {
        load_matrices(fragments[step], codebook + Codes::index(low, high, step) * sizeof(uint4));
    }
    SI_UNROLL
    for (uint32_t i = 0; i < 16; ++i) {
        uint32_t& values = fragments[i / 4][i % 4];
        values = fma_halves(values, both_halves(scales.lower[i % 2], i / 8),
                            both_halves(scales.offset[i % 2], i / 8));
    }
}

}  // namespace sparkinfer::gpu
