#include "formats/stored_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "blocks/blocks.h"
#include "common/codebooks.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

// In the rest, `row` counts from the first of `data`.
float tile_scale(const StoredMatrix& matrix, uint64_t row, uint64_t column) {
    const TileScales& scales = matrix.scales;
    const uint64_t across = (matrix.columns - 1) / scales.tile_columns + 1;
    const uint64_t index = row / scales.tile_rows * across + column / scales.tile_columns;
    float scale = 0;
    dequantise_row(scales.type, scales.data + row_bytes(scales.type, index), &scale, 1);
    if (!std::isfinite(scale)) fail(SI_BAD_MODEL, "a scale of row ", row, " is not finite");
    return scale;
}

uint8_t nvfp4_scale(const StoredMatrix& matrix, uint64_t row, uint64_t column) {
    const uint8_t scale = matrix.group_scales[(row * matrix.columns + column) / kNvfp4Group];
    if (scale >= 0x7f) fail(SI_BAD_MODEL, "a scale of row ", row, " is negative or NaN");
    return scale;
}

void check_codes(const uint8_t* codes, uint64_t count, uint64_t row) {
    uint8_t largest = 0;
    for (uint64_t i = 0; i < count; ++i) largest = std::max<uint8_t>(largest, codes[i] & 0x7f);
    if (is_e4m3_nan(largest)) fail(SI_BAD_MODEL, "row ", row, " holds a NaN");
}

// Number `index` of a stream that fills each byte from its lowest bit.
uint32_t stream_code(const uint8_t* stream, uint32_t bits, uint64_t index) {
    const uint64_t first = index * bits;
    const uint32_t both = stream[first / 8] | stream[(first + bits - 1) / 8] << 8;
    return both >> first % 8 & ((1 << bits) - 1);
}

BlockNvfp4 pack_nvfp4(const StoredMatrix& matrix, const uint8_t* codes, uint64_t row,
                      uint64_t column) {
    BlockNvfp4 block;
    for (uint64_t group = 0; group < std::size(block.groups); ++group) {
        const uint64_t first = column + group * kNvfp4Group;
        block.groups[group] = nvfp4_scale(matrix, row, first);
        for (uint64_t i = 0; i < 8; ++i) {
            block.codes[8 * group + i] =
                stream_code(codes, 4, first + i) | stream_code(codes, 4, first + i + 8) << 4;
        }
    }
    return block;
}

BlockMq4V2 pack_mq4v2(Packing packing, const uint8_t* stored) {
    BlockMq4V2 block;
    if (packing == Packing::kMq4OnePair) {
        std::memcpy(&block, stored, sizeof block);
        block.halves[1] = block.halves[0];
        return block;
    }
    std::memcpy(block.halves, stored, sizeof block.halves);
    const uint8_t* codes = stored + sizeof block.halves;
    const uint32_t bits = mq_code_bits(packing);
    for (uint64_t i = 0; i < sizeof block.codes; ++i) {
        block.codes[i] = stream_code(codes, bits, 2 * i) | stream_code(codes, bits, 2 * i + 1) << 4;
    }
    return block;
}

uint64_t stored_bytes(const StoredMatrix& matrix, uint64_t columns) {
    switch (matrix.packing) {
        case Packing::kBlocks: return row_bytes(matrix.type, columns);
        case Packing::kE4m3Rows: return columns;
        case Packing::kE2m1Rows: return columns / 2;
        default: return columns / kLargeBlock * mq_block_bytes(matrix.packing);
    }
}

}  // namespace

bool StoredMatrix::fits_blocks() const {
    const bool splits_blocks = packing == Packing::kE4m3Rows && scales.tile_columns < columns &&
                               scales.tile_columns % kMediumBlock != 0;
    return columns % block_values(type) == 0 && !splits_blocks;
}

const uint8_t* StoredMatrix::address(uint64_t row) const {
    return data + (first_row + row) * stored_bytes(*this, columns);
}

void StoredMatrix::read_blocks(uint64_t row, uint8_t* blocks) const {
    const uint8_t* stored = address(row);
    if (packing == Packing::kBlocks) {
        std::memcpy(blocks, stored, row_bytes(type, columns));
        return;
    }
    row += first_row;
    const auto put = [&](const auto& block) {
        std::memcpy(blocks, &block, sizeof block);
        blocks += sizeof block;
    };
    const uint32_t step = block_values(type);
    for (uint64_t column = 0; column < columns; column += step) {
        if (packing == Packing::kE4m3Rows) {
            BlockFp8 block = {tile_scale(*this, row, column), {}};
            std::memcpy(block.codes, stored + column, sizeof block.codes);
            check_codes(block.codes, sizeof block.codes, row);
            put(block);
        } else if (packing == Packing::kE2m1Rows) {
            put(pack_nvfp4(*this, stored, row, column));
        } else {
            put(pack_mq4v2(packing, stored + stored_bytes(*this, column)));
        }
    }
}

void StoredMatrix::read_floats(uint64_t row, float* values) const {
    const uint8_t* stored = address(row);
    row += first_row;
    if (packing == Packing::kE4m3Rows) {
        check_codes(stored, columns, row);
        float scale = 0;
        for (uint64_t i = 0; i < columns; ++i) {
            if (i % scales.tile_columns == 0) scale = tile_scale(*this, row, i);
            values[i] = scale * e4m3_to_f32(stored[i]);
        }
    } else if (packing == Packing::kE2m1Rows) {
        for (uint64_t i = 0; i < columns; ++i) {
            const int8_t doubled = codebooks::kDoubledE2m1[stream_code(stored, 4, i)];
            values[i] = e4m3_to_f32(nvfp4_scale(*this, row, i)) / 2 * static_cast<float>(doubled);
        }
    } else {
        dequantise_row(type, stored, values, columns);
    }
    if (factor) {
        for (uint64_t i = 0; i < columns; ++i) values[i] *= *factor;
    }
}

}  // namespace sparkinfer
