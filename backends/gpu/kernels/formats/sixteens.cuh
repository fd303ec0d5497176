// Q2_K, Q3_K and Q6_K, whose scales cover 16 columns. They have the members that scaled_blocks.cuh
// lists.
#pragma once

#include "gpu/kernels/formats/codes.cuh"

namespace sparkinfer::gpu {

// The two bits of value i, from 64 bytes that hold 256 such.
SI_DEVICE_FN uint32_t two_bits(const uint8_t* bytes, uint32_t i) {
    return bytes[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3;
}

// A pair's four bytes of each row, from File::multiple.
template <class File>
SI_DEVICE_FN void store_multiples(uint8_t* plane, uint32_t g, uint32_t pair,
                                  const PairBlocks& blocks) {
    for (uint32_t i = 0; i < 8; ++i) {
        plane[(g * kTilePairs + pair) * 8 + i] =
            static_cast<uint8_t>(File::multiple(blocks[i / 4][0], 4 * pair + i % 4));
    }
}

struct Q3KFile {
    using Codes = Codes3;
    static constexpr uint32_t kRowScale = 108;

    static SI_DEVICE_FN uint32_t code(const uint8_t* block, uint32_t i) {
        return (two_bits(block + 32, i) | (~block[i % 32] >> (i / 32) & 1) << 2) << 5;
    }
    static SI_DEVICE_FN uint32_t multiple(const uint8_t* block, uint32_t n) {
        return ((block[96 + n % 8] >> (n / 8 * 4) & 15) | (block[104 + n % 4] >> (n / 4 * 2) & 3)
                                                              << 4) -
               32;
    }
};

struct Q6KFile {
    using Codes = Codes6;
    static constexpr uint32_t kRowScale = 208;

    static SI_DEVICE_FN uint32_t code(const uint8_t* block, uint32_t i) {
        const uint32_t low = block[i / 128 * 64 + i % 64] >> (i / 64 % 2 * 4) & 15;
        return ((low | two_bits(block + 128, i) << 4) ^ 32) << 2;
    }
    static SI_DEVICE_FN uint32_t multiple(const uint8_t* block, uint32_t n) {
        return block[192 + n];
    }
};

// A scale is a signed byte times the row's d.
template <class File>
struct SignedSixteens : File {
    static constexpr bool kQuantised = true;
    static constexpr bool kHasOffset = false;
    static constexpr bool kSplitScales = true;
    static constexpr uint32_t kRowScales = kLanes * sizeof(uint2);

    static SI_DEVICE_FN void store_scales(uint8_t* plane, uint32_t g, uint32_t pair,
                                          const PairBlocks& blocks) {
        store_multiples<File>(plane, g, pair, blocks);
        if (pair == 0) {
            element<uint32_t>(plane + kRowScales, g) = file_half(blocks[0][0] + File::kRowScale) |
                                                       file_half(blocks[1][0] + File::kRowScale)
                                                           << 16;
        }
    }

    static SI_DEVICE_FN PairScales scales(const uint8_t* plane, uint32_t g, uint32_t pair) {
        const uint2 fields = element<uint2>(plane, g * kTilePairs + pair);
        const float2 rows = unpack_halves(element<uint32_t>(plane + kRowScales, g));
        PairScales result{};
        SI_UNROLL
        for (uint32_t half = 0; half < 2; ++half) {
            const uint32_t bytes = half == 0 ? fields.x : fields.y;
            const float row = half == 0 ? rows.x : rows.y;
            SI_UNROLL
            for (uint32_t block = 0; block < 2; ++block) {
                const float2 both =
                    unpack_halves(bytes_as_halves<true>(bytes, 2 * block, 2 * block + 1));
                result.lower[half][block] = row * both.x;
                result.upper[half][block] = row * both.y;
            }
        }
        return result;
    }

    static SI_DEVICE_FN HalfScales half_scales(const uint8_t* plane, uint32_t g, uint32_t pair,
                                               float half_factor) {
        const uint2 fields = element<uint2>(plane, g * kTilePairs + pair);
        const uint32_t rows = halves_times(element<uint32_t>(plane + kRowScales, g), half_factor);
        HalfScales result{};
        SI_UNROLL
        for (uint32_t i = 0; i < 2; ++i) {
            const uint32_t bytes = i == 0 ? fields.x : fields.y;
            result.lower[i] =
                fma_halves(bytes_as_halves<true>(bytes, 0, 2), both_halves(rows, i), 0);
            result.upper[i] =
                fma_halves(bytes_as_halves<true>(bytes, 1, 3), both_halves(rows, i), 0);
        }
        return result;
    }
};

// A byte has the multiple of the row's d in its low nibble, and that of its minimum in the other.
struct Q2KBlocks {
    using Codes = Codes2;
    static constexpr bool kQuantised = true;
    static constexpr bool kHasOffset = true;
    static constexpr bool kSplitScales = true;
    static constexpr uint32_t kRowScales = kLanes * sizeof(uint2);

    static SI_DEVICE_FN uint32_t code(const uint8_t* block, uint32_t i) {
        return two_bits(block + 16, i);
    }
    static SI_DEVICE_FN uint32_t multiple(const uint8_t* block, uint32_t n) { return block[n]; }

    static SI_DEVICE_FN void store_scales(uint8_t* plane, uint32_t g, uint32_t pair,
                                          const PairBlocks& blocks) {
        store_multiples<Q2KBlocks>(plane, g, pair, blocks);
        const auto row = [&](uint32_t half) {
            return file_half(blocks[half][0] + 80) | file_half(blocks[half][0] + 82) << 16;
        };
        if (pair == 0) element<uint2>(plane + kRowScales, g) = {row(0), row(1)};
    }

    // Nibble n of a row's two blocks, as exact halves. The minimums' are negated.
    static SI_DEVICE_FN uint32_t nibbles(uint32_t bytes, uint32_t n) {
        const float sign = n % 2 == 0 ? 1 : -1;
        return fma_halves((bytes >> (4 * n) & 0x000f000f) | 0x64006400, constant_halves(sign),
                          constant_halves(-1024 * sign));
    }

    static SI_DEVICE_FN PairScales scales(const uint8_t* plane, uint32_t g, uint32_t pair) {
        const uint2 fields = element<uint2>(plane, g * kTilePairs + pair);
        const uint2 rows = element<uint2>(plane + kRowScales, g);
        PairScales result;
        SI_UNROLL
        for (uint32_t half = 0; half < 2; ++half) {
            const float2 row = unpack_halves(half == 0 ? rows.x : rows.y);
            const auto fill = [&](float(&blocks)[2], uint32_t n) {
                const float2 both = unpack_halves(nibbles(half == 0 ? fields.x : fields.y, n));
                blocks[0] = (n % 2 == 0 ? row.x : row.y) * both.x;
                blocks[1] = (n % 2 == 0 ? row.x : row.y) * both.y;
            };
            fill(result.lower[half], 0);
            fill(result.offset[half], 1);
            fill(result.upper[half], 2);
            fill(result.upper_offset[half], 3);
        }
        return result;
    }

    static SI_DEVICE_FN HalfScales half_scales(const uint8_t* plane, uint32_t g, uint32_t pair,
                                               float half_factor) {
        const uint2 fields = element<uint2>(plane, g * kTilePairs + pair);
        const uint2 rows = halves_times(element<uint2>(plane + kRowScales, g), half_factor);
        const auto field = [&](uint32_t half, uint32_t n) {
            return fma_halves(nibbles(half == 0 ? fields.x : fields.y, n),
                              both_halves(half == 0 ? rows.x : rows.y, n % 2), 0);
        };
        return {{field(0, 0), field(1, 0)},
                {field(0, 2), field(1, 2)},
                {field(0, 1), field(1, 1)},
                {field(0, 3), field(1, 3)}};
    }
};

}  // namespace sparkinfer::gpu
