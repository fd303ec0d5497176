// output = table[token], read exactly from the table's tiles. A warp takes one tile of one row.
#pragma once

#include "gpu/kernels/formats.cuh"
#include "gpu/kernels/pass.cuh"

namespace sparkinfer::gpu {

// A warp widens one row of a tile, exactly. Each group of four lanes takes 32 columns, or 16
// floats at a time.
template <class Format>
SI_DEVICE_FN void widen_tile_row(const uint8_t* tile, uint32_t row, uint32_t columns,
                                 float* output) {
    const uint32_t part = lane_index() / 4, t = lane_index() % 4, holder = row % 8 * 4 + t;
    const bool bottom = row >= 8;
    if constexpr (Format::kQuantised) {
        if (part * kBlock >= columns) return;
        using Codes = typename Format::Codes;
        PairCodes codes;
        load_codes<Format>(tile, stored_codebook<Format>(), holder, part / 2, codes);
        const PairScales scales = Format::scales(tile + Codes::kBytes, row % 8, part / 2);
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            const uint32_t block = i / 4, word = i % 4, half = i % 2;
            if (block != part % 2 || (half != 0) != bottom) continue;
            const float scale = word < 2 ? scales.lower[half][block] : scales.upper[half][block],
                        offset = kHasSplitOffsets<Format> && word >= 2
                                     ? scales.upper_offset[half][block]
                                     : scales.offset[half][block];
            SI_UNROLL
            for (uint32_t byte = 0; byte < 4; ++byte) {
                const uint32_t bits = codes[block][word] >> (8 * byte);
                const float code = static_cast<float>(Codes::kSigned ? static_cast<int8_t>(bits)
                                                                     : static_cast<uint8_t>(bits)) *
                                   code_unit<Codes>(half);
                output[part * kBlock + code_column(t, word, byte)] = scale * code + offset;
            }
        }
    } else {
        for (uint32_t step = part; step * 16 < lesser(columns, Format::kColumns); step += 8) {
            StepValues pairs;
            Format::values(tile, holder, step, pairs);
            const auto own = [&](float2 upper, float2 lower) -> float2 {
                return {bottom ? lower.x : upper.x, bottom ? lower.y : upper.y};
            };
            element<float2>(output, step * 8 + t) = own(pairs[0], pairs[1]);
            element<float2>(output, step * 8 + 4 + t) = own(pairs[2], pairs[3]);
        }
    }
}

// One tile of a token's row. A pass queued behind a failed one is thrown away, but must not fault.
SI_DEVICE_FN void widen_table_tile(const Matrix& table, int32_t token, uint32_t index,
                                   float* output) {
    if (token < 0 || static_cast<uint32_t>(token) >= table.rows) token = 0;
    with_format(table.type, [&]<class Format>(Format) {
        widen_tile_row<Format>(table.strip(token / kStripRows) + index * table.tile_bytes,
                               token % kStripRows, table.columns - index * Format::kColumns,
                               output);
    });
}

// The grid is rows by runs of tiles.
SI_KERNEL(embed, EmbedArgs, (kEmbedWarps * kLanes), 1) {
    let_next_kernel_start();
    const uint32_t row = block_index().x, index = block_index().y * kEmbedWarps + warp_index();
    float* output = args.output.at<float>(row) + index * tile_shape(args.table.type).columns;
    wait_for_inputs(args.header);
    if (index >= args.table.strip_tiles) return;
    widen_table_tile(args.table, row_token(args.header.pass->spans[args.wide != 0 ? 0 : row], row),
                     index, output);
}

}  // namespace sparkinfer::gpu
