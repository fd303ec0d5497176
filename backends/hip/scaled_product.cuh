// A strip of MXFP4 weights by one vector in MXFP8, on gfx950's block-scaled matrix instruction.
//
// A step is 128 columns, and all 64 lanes have their own operands. Lane (i, h) gathers block h of
// row i from the tile. The vector is every column of B, so thread t ends with rows 4t to 4t + 3.
// Its scales are folded into the weights', since sources differ on which lane brings an FP8 scale.
#pragma once

#include "gpu/kernels/formats.cuh"

namespace sparkinfer::gpu {

constexpr uint32_t kStepColumns = 128;

struct ScaledWeights {
    uint4 nibbles;
    uint32_t exponent;
};

// `step` counts from the start of the strip.
SI_DEVICE_FN amd::PerLane<ScaledWeights> load_scaled_weights(const uint8_t* strip, uint32_t step) {
    const uint8_t* tile = strip + step / 2 * FormatMXFP4::kTileBytes;
    return amd::per_lane([&](uint32_t lane) {
        const uint32_t g = lane % 8, half = lane / 8 % 2, block = lane / 16 % 2,
                       pair = step % 2 * 2 + lane / 32;
        const auto quarter = [&](uint32_t t) {
            const uint2 words = element<uint2>(tile, 2 * (pair * kLanes + 4 * g + t) + block);
            return pick_bytes(words.x, words.y, half != 0 ? 0x7632 : 0x5410);
        };
        const uint32_t exponents =
            FormatMXFP4::scale_bytes(tile + FormatMXFP4::Codes::kBytes, g, pair);
        return ScaledWeights{{quarter(0), quarter(1), quarter(2), quarter(3)},
                             exponents >> (16 * half + 8 * block) & 255};
    });
}

// `input` has the columns of the step's tile.
SI_DEVICE_FN void add_scaled_step(const amd::PerLane<ScaledWeights>& weights,
                                  const ScaledTile& input, uint32_t step, float (&sums)[4]) {
    constexpr uint32_t kOne = 127, kNotANumber = 255;
    const auto operands = amd::per_lane([&](uint32_t lane) {
        const uint32_t h = lane / 16, own = weights[lane].exponent,
                       both = own + input.exponents[step % 2 * 4 + h];
        const uint8_t* codes = input.codes + step % 2 * kStepColumns;
        return amd::ScaledOperands{
            weights[lane].nibbles,
            own == kNotANumber ? own : lesser(both - lesser(both, kOne), kNotANumber),
            {element<uint4>(codes, h), element<uint4>(codes, 4 + h)}};
    });
    amd::mfma_scaled(operands, sums);
}

SI_DEVICE_FN void store_scaled_sums(float* strip, const float (&sums)[4]) {
    if (lane_index() < 4)
        element<float4>(strip, lane_index()) = {sums[0], sums[1], sums[2], sums[3]};
}

}  // namespace sparkinfer::gpu
