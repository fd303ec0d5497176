// E2M1 values under byte scales, with the members that scaled_blocks.cuh lists. The scales stay as
// the file has them. They can exceed the range of halves, so they are rounded through floats.
#pragma once

#include "gpu/kernels/formats/codes.cuh"

namespace sparkinfer::gpu {

SI_DEVICE_FN HalfScales rounded_to_halves(const PairScales& scales, float factor) {
    HalfScales result{};
    SI_UNROLL
    for (uint32_t i = 0; i < 2; ++i) {
        result.lower[i] = pack_halves(scales.lower[i][0] * factor, scales.lower[i][1] * factor);
        result.upper[i] = pack_halves(scales.upper[i][0] * factor, scales.upper[i][1] * factor);
    }
    return result;
}

struct Mxfp4Blocks {
    using Codes = LevelCodes<E2m1Table>;
    static constexpr bool kQuantised = true;
    static constexpr bool kHasOffset = false;
    static constexpr bool kSplitScales = false;

    static SI_DEVICE_FN uint32_t code(const uint8_t* block, uint32_t i) {
        return block[1 + i % 16] >> (i / 16 * 4) & 15;
    }

    static SI_DEVICE_FN void store_scales(uint8_t* plane, uint32_t g, uint32_t pair,
                                          const PairBlocks& blocks) {
        for (uint32_t i = 0; i < 4; ++i) {
            plane[(g * kTilePairs + pair) * 4 + i] = blocks[i / 2][i % 2][0];
        }
    }

    // E8M0 bytes, as [row / 8][block of the pair].
    static SI_DEVICE_FN uint32_t scale_bytes(const uint8_t* plane, uint32_t g, uint32_t pair) {
        return element<uint32_t>(plane, g * kTilePairs + pair);
    }

    static SI_DEVICE_FN PairScales scales(const uint8_t* plane, uint32_t g, uint32_t pair) {
        const uint32_t bytes = scale_bytes(plane, g, pair);
        PairScales result{};
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            result.upper[i / 2][i % 2] = result.lower[i / 2][i % 2] =
                fmaxf(bits_float((bytes >> (8 * i) & 255) << 23), 0x1p-127F);
        }
        return result;
    }

    static SI_DEVICE_FN HalfScales half_scales(const uint8_t* plane, uint32_t g, uint32_t pair,
                                               float half_factor) {
        return rounded_to_halves(scales(plane, g, pair), half_factor);
    }
};

// The plane ends with the factor of the tile's slab.
struct Nvfp4Blocks {
    using Codes = LevelCodes<E2m1Table>;
    static constexpr bool kQuantised = true;
    static constexpr bool kHasOffset = false;
    static constexpr bool kSplitScales = true;
    static constexpr uint32_t kFactor = kLanes * sizeof(uint2);

    static SI_DEVICE_FN uint32_t code(const uint8_t* block, uint32_t i) {
        return block[4 + i / 16 * 8 + i % 8] >> (i / 8 % 2 * 4) & 15;
    }

    static SI_DEVICE_FN void store_scales(uint8_t* plane, uint32_t g, uint32_t pair,
                                          const PairBlocks& blocks) {
        // A scale has no sign, and 0x7f stands for 0.
        for (uint32_t i = 0; i < 8; ++i) {
            const uint8_t scale = blocks[i / 4][0][i % 4];
            plane[(g * kTilePairs + pair) * 8 + i] = scale == 0x7f ? 0 : scale & 0x7f;
        }
    }

    // E4M3 bytes, as [row / 8][16 columns of the pair].
    static SI_DEVICE_FN uint2 scale_bytes(const uint8_t* plane, uint32_t g, uint32_t pair) {
        return element<uint2>(plane, g * kTilePairs + pair);
    }
    static SI_DEVICE_FN float factor(const uint8_t* plane) {
        return element<float>(plane + kFactor, 0);
    }

    static SI_DEVICE_FN PairScales scales(const uint8_t* plane, uint32_t g, uint32_t pair) {
        const uint2 bytes = scale_bytes(plane, g, pair);
        PairScales result{};
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            const float2 block =
                unpack_halves(fp8_as_halves((i < 2 ? bytes.x : bytes.y) >> (i % 2 * 16)));
            result.lower[i / 2][i % 2] = block.x * factor(plane);
            result.upper[i / 2][i % 2] = block.y * factor(plane);
        }
        return result;
    }

    static SI_DEVICE_FN HalfScales half_scales(const uint8_t* plane, uint32_t g, uint32_t pair,
                                               float half_factor) {
        return rounded_to_halves(scales(plane, g, pair), half_factor);
    }
};

}  // namespace sparkinfer::gpu
