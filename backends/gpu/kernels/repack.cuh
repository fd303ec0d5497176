// Rows in the file's layout become tiles, losslessly. One warp makes one tile.
#pragma once

#include "gpu/kernels/formats.cuh"

namespace sparkinfer::gpu {

// `block_at(row, column)` is the file's block of a value of the tile, or zeros outside the matrix.
template <class Format, class BlockAt>
SI_DEVICE_FN void repack_quantised(uint8_t* tile, const BlockAt& block_at) {
    const uint32_t lane = lane_index(), g = lane / 4, t = lane % 4;
    SI_NO_UNROLL
    for (uint32_t pair = 0; pair < kTilePairs; ++pair) {
        PairBlocks blocks;
        PairCodes codes = {};
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            const uint32_t block = i / 4, word = i % 4,
                           first = pair * kPairColumns + block * kBlock;
            const uint8_t* source = blocks[word % 2][block] = block_at(g + 8 * (word % 2), first);
            SI_NO_UNROLL
            for (uint32_t byte = 0; byte < 4; ++byte) {
                const uint32_t value = (first + code_column(t, word, byte)) % Format::kBlockValues;
                codes[block][word] |= Format::code(source, value) << (8 * byte);
            }
        }
        Format::Codes::store(tile, lane, pair, codes);
        if (pair == t) Format::store_scales(tile + Format::Codes::kBytes, g, pair, blocks);
    }
}

template <class Format, class BlockAt>
SI_DEVICE_FN void repack_floats(uint8_t* tile, const BlockAt& block_at) {
    constexpr uint32_t kPairWords = Format::kBlockBytes / 2;
    const uint32_t lane = lane_index();
    for (uint32_t word = 0; word < Format::kTileBytes / 4 / kLanes; ++word) {
        const uint32_t pair = word / kPairWords;
        const uint8_t* source =
            block_at(lane / 4 + 8 * (pair % 2), 8 * (pair / 2) + 2 * (lane % 4));
        element<uint32_t>(tile, (word / 4 * kLanes + lane) * 4 + word % 4) =
            element<uint32_t>(source, word % kPairWords);
    }
}

SI_KERNEL(repack, RepackArgs, kLanes, 1) {
    constexpr uint32_t kLargestBlock = 256;
    uint8_t* zeros = shared_memory();
    element<uint2>(zeros, lane_index()) = {0, 0};
    static_assert(kLanes * sizeof(uint2) == kLargestBlock);
    sync_warp();

    const uint32_t slab = block_index().y;
    const uint32_t strip = block_index().x / args.strip_tiles,
                   index = block_index().x % args.strip_tiles;
    const TileShape shape = tile_shape(args.type);
    uint8_t* tile = args.tiles + (uint64_t{slab} * grid_size().x + block_index().x) * shape.bytes;
    const uint32_t value_shift = lowest_bit(shape.block_values);
    const auto block_at = [&](uint32_t tile_row, uint32_t tile_column) -> const uint8_t* {
        const uint32_t row = strip * kStripRows + tile_row,
                       column = index * shape.columns + tile_column;
        if (row >= args.rows || column >= args.columns) return zeros;
        const uint64_t block = uint64_t{slab * args.rows + row} * (args.columns >> value_shift) +
                               (column >> value_shift);
        return args.file_rows + block * shape.block_bytes;
    };
    with_format(args.type, [&]<class Format>(Format) {
        if constexpr (Format::kHasCodebook || Format::kType == SI_TYPE_FP8) {
            Format::pack(tile, block_at);
        } else if constexpr (Format::kQuantised) {
            repack_quantised<Format>(tile, block_at);
        } else {
            repack_floats<Format>(tile, block_at);
        }
    });
    if (args.type == SI_TYPE_NVFP4 && lane_index() == 0) {
        element<float4>(tile + FormatNVFP4::Codes::kBytes + FormatNVFP4::kFactor, 0) = {args.factor,
                                                                                        0, 0, 0};
    }
}

}  // namespace sparkinfer::gpu
