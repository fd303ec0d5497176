// Float formats. A tile is a list of steps of 16 columns; `values` gives a lane's four pairs.
#pragma once

#include "gpu/kernels/formats/codes.cuh"

namespace sparkinfer::gpu {

using StepValues = float2[4];

template <bool kBrain>
struct HalfFloats {
    static constexpr bool kQuantised = false;

    static SI_DEVICE_FN void values(const uint8_t* tile, uint32_t lane, uint32_t step,
                                    StepValues& pairs) {
        const uint4 packed = element<uint4>(tile, step * kLanes + lane);
        const uint32_t words[4] = {packed.x, packed.y, packed.z, packed.w};
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            pairs[i] = kBrain
                           ? float2{bits_float(words[i] << 16), bits_float(words[i] & 0xffff0000)}
                           : unpack_halves(words[i]);
        }
    }
};

struct FullFloats {
    static constexpr bool kQuantised = false;

    static SI_DEVICE_FN void values(const uint8_t* tile, uint32_t lane, uint32_t step,
                                    StepValues& pairs) {
        SI_UNROLL
        for (uint32_t i = 0; i < 2; ++i) {
            const float4 packed = element<float4>(tile, (step * 2 + i) * kLanes + lane);
            pairs[2 * i] = {packed.x, packed.y};
            pairs[2 * i + 1] = {packed.z, packed.w};
        }
    }
};

// FP8: the values, and then the F32 scales of each run of 64 columns.
struct ByteFloats {
    static constexpr bool kQuantised = false;
    static constexpr uint32_t kScales = kStripRows * kTileColumns;

    template <class BlockAt>
    static SI_DEVICE_FN void pack(uint8_t* tile, const BlockAt& block_at) {
        const uint32_t lane = lane_index(), g = lane / 4, t = lane % 4;
        SI_NO_UNROLL
        for (uint32_t pair = 0; pair < kTileColumns / 4; ++pair) {
            const uint32_t column = pair / 2 * 8 + 2 * t;
            element<uint16_t>(tile, (pair / 8 * kLanes + lane) * 8 + pair % 8) = element<uint16_t>(
                block_at(g + pair % 2 * 8, column) + sizeof(float), column % kPairColumns / 2);
        }
        element<float2>(tile + kScales, t * 8 + g) = {
            element<float>(block_at(g, t * kPairColumns), 0),
            element<float>(block_at(g + 8, t * kPairColumns), 0)};
    }

    // Gives the scales of rows g and g + 8.
    static SI_DEVICE_FN float2 scales(const uint8_t* tile, uint32_t g, uint32_t run) {
        return element<float2>(tile + kScales, run * 8 + g);
    }

    // A run's values as halves, exactly and without their scales.
    static SI_DEVICE_FN void unscaled(const uint8_t* tile, uint32_t lane, uint32_t run,
                                      uint32_t (&fragments)[4][4]) {
        SI_UNROLL
        for (uint32_t block = 0; block < 2; ++block) {
            const uint4 packed = element<uint4>(tile, (2 * run + block) * kLanes + lane);
            const uint32_t words[4] = {packed.x, packed.y, packed.z, packed.w};
            SI_UNROLL
            for (uint32_t i = 0; i < 8; ++i) {
                fragments[2 * block + i / 4][i % 4] = fp8_as_halves(words[i / 2] >> (i % 2 * 16));
            }
        }
    }

    // Scales are often subnormal as halves, so they take a factor of 256 from the values.
    static SI_DEVICE_FN void widen(const uint8_t* tile, uint32_t lane, uint32_t run, float factor,
                                   uint32_t (&fragments)[4][4]) {
        const float2 rows = scales(tile, lane / 4, run);
        const uint32_t raised = pack_halves(256 * (factor * rows.x), 256 * (factor * rows.y));
        unscaled(tile, lane, run, fragments);
        SI_UNROLL
        for (uint32_t i = 0; i < 16; ++i) {
            uint32_t& pair = fragments[i / 4][i % 4];
            pair = fma_halves(fma_halves(pair, constant_halves(1.0F / 256), 0),
                              both_halves(raised, i % 2), 0);
        }
    }

    static SI_DEVICE_FN void values(const uint8_t* tile, uint32_t lane, uint32_t step,
                                    StepValues& pairs) {
        const uint2 packed = element<uint2>(tile, (step / 2 * kLanes + lane) * 2 + step % 2);
        const float2 rows = scales(tile, lane / 4, step / 4);
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            const float2 pair =
                unpack_halves(fp8_as_halves((i < 2 ? packed.x : packed.y) >> (i % 2 * 16)));
            const float scale = i % 2 == 0 ? rows.x : rows.y;
            pairs[i] = {pair.x * scale, pair.y * scale};
        }
    }
};

}  // namespace sparkinfer::gpu
