// output = act(gate x + bias, up x + bias) from MQ4V2 weights and rotated 8-bit activations.
//
// A block makes 32 outputs of one row, and each warp one strip of the gate or of up. It reads its
// tiles straight into registers. For each 128 columns, with their scale d and offset z:
//     sum += d * (sum over blocks of scale * (codes . x)) + z * (sum of x)
// A lane has a quarter of each block, for rows g and g + 8. Every row of a pass has its own blocks,
// next to each other in the grid, so the width changes no bit and later rows find the tiles cached.
#define SI_FAMILY rotated_gate_up

#include "gpu/kernels/activations.cuh"
#include "gpu/kernels/formats.cuh"

namespace sparkinfer::gpu {

SI_DEVICE_FN void add_rotated_group(const uint8_t* tile, const uint8_t* input, float (&sums)[2]) {
    const uint32_t lane = unhoisted(lane_index()), t = lane % 4;
    const auto* factors = reinterpret_cast<const float2*>(input + kTileColumns);
    SI_UNROLL
    for (uint32_t half = 0; half < 2; ++half) {
        float products[2] = {};
        SI_UNROLL
        for (uint32_t pair = 2 * half; pair < 2 * half + 2; ++pair) {
            const uint4 four = element<uint4>(tile, pair * kLanes + lane);
            const uint2 nibbles[2] = {{four.x, four.y}, {four.z, four.w}};
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                const uint32_t block = 2 * pair + i / 2, row = i % 2;
                const uint2 x = element<uint2>(input, 4 * block + t), codes = nibbles[i / 2];
                const int32_t product =
                    dot_bytes(codes.y >> (4 * row) & 0x0f0f0f0f, x.y,
                              dot_bytes(codes.x >> (4 * row) & 0x0f0f0f0f, x.x, 0));
                products[row] = fmaf(static_cast<float>(product), factors[block].x, products[row]);
            }
        }
        const PairScales scales = FormatMQ4V2::scales(tile + Codes4::kBytes, lane / 4, 2 * half);
        SI_UNROLL
        for (uint32_t row = 0; row < 2; ++row) {
            sums[row] = fmaf(scales.offset[row][0], factors[4 * half + t].y,
                             fmaf(scales.lower[row][0], products[row], sums[row]));
        }
    }
}

// kGroups, unless 0, is the count of 256 columns in a row.
template <uint32_t kGroups>
SI_DEVICE_FN void run_rotated_gate_up(const RotatedGateUpArgs& args) {
    const uint32_t warp = uniform_warp_index(), row = block_index().x;
    const Product& side = args.sides[warp / 2];
    const uint32_t groups = kGroups != 0 ? kGroups : side.matrix.strip_tiles,
                   strip = 2 * block_index().y + warp % 2;
    const uint8_t* tiles = side.matrix.tiles + uint64_t{strip} * groups * FormatMQ4V2::kTileBytes;
    wait_for_inputs(args.header);
    float sums[2] = {};
    SI_NO_UNROLL
    for (uint32_t group = 0; group < groups; ++group) {
        add_rotated_group(tiles + group * FormatMQ4V2::kTileBytes,
                          side.input.at(row) + group * kQ8TileBytes, sums);
    }
    const uint32_t lane = unhoisted(lane_index());
    float* results = shared_at<float>(0);
    SI_UNROLL
    for (uint32_t i = 0; i < 2; ++i) {
        const uint32_t local = lane / 4 + 8 * i;
        const float sum = lanes_sum<4>(sums[i]);
        if (lane % 4 != 0) continue;
        results[warp * kStripRows + local] =
            sum + (side.bias != nullptr ? side.bias[strip * kStripRows + local] : 0);
    }
    sync_block();
    if (warp != 0) return;
    store_by_lane(args.output.kind, args.output.at(row), block_index().y * kBlock + lane,
                  activate(args.activation, results[lane], results[kBlock + lane]));
}

SI_KERNEL(rotated_gate_up, RotatedGateUpArgs, (kRotatedWarps * kLanes), 1) {
    run_rotated_gate_up<0>(args);
}
SI_KERNEL(rotated_exact_gate_up, RotatedGateUpArgs, (kRotatedWarps * kLanes), 1) {
    run_rotated_gate_up<SI_FIXED_COLUMNS / kTileColumns>(args);
}

}  // namespace sparkinfer::gpu
