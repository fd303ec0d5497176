#include "formats/stored_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "blocks/blocks.h"
#include "common/codebooks.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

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
        case Packing::kBlocks:
        case Packing::kTransposed: return row_bytes(matrix.type, columns);
        case Packing::kE4m3Rows: return columns;
        case Packing::kE2m1Rows: return columns / 2;
        default: return columns / kLargeBlock * mq_block_bytes(matrix.packing);
    }
}

}  // namespace

struct RowReader::Row {
    const StoredMatrix& matrix;
    uint64_t number;  // counted from the first of the matrix's data
    const uint8_t* stored;
    const uint8_t* scales = nullptr;

    [[nodiscard]] float tile_scale(uint64_t column) const {
        const si_type type = matrix.scales.type;
        float scale = 0;
        dequantise_row(type, scales + row_bytes(type, column / matrix.scales.tile_columns), &scale,
                       1);
        if (!std::isfinite(scale)) fail(SI_BAD_MODEL, "a scale of row ", number, " is not finite");
        return scale;
    }

    [[nodiscard]] uint8_t nvfp4_scale(uint64_t column) const {
        const uint8_t scale = scales[column / kNvfp4Group];
        if (scale >= 0x7f) fail(SI_BAD_MODEL, "a scale of row ", number, " is negative or NaN");
        return scale;
    }

    [[nodiscard]] BlockMxfp4 pack_mxfp4(uint64_t column) const {
        BlockMxfp4 block = {scales[column / kSmallBlock], {}};
        if (block.exponent == 0xff) fail(SI_BAD_MODEL, "a scale of row ", number, " is NaN");
        const uint8_t* codes = stored + column / 2;
        for (size_t i = 0; i < 8; ++i) {
            block.codes[2 * i] = (codes[i] & 0x0f) | codes[i + 8] << 4;
            block.codes[2 * i + 1] = codes[i] >> 4 | (codes[i + 8] & 0xf0);
        }
        return block;
    }

    [[nodiscard]] BlockNvfp4 pack_nvfp4(uint64_t column) const {
        BlockNvfp4 block;
        for (uint64_t group = 0; group < std::size(block.groups); ++group) {
            const uint64_t first = column + group * kNvfp4Group;
            block.groups[group] = nvfp4_scale(first);
            for (uint64_t i = 0; i < 8; ++i) {
                block.codes[8 * group + i] =
                    stream_code(stored, 4, first + i) | stream_code(stored, 4, first + i + 8) << 4;
            }
        }
        return block;
    }
};

bool StoredMatrix::fits_blocks() const {
    const bool splits_blocks = packing == Packing::kE4m3Rows && scales.tile_columns < columns &&
                               scales.tile_columns % kMediumBlock != 0;
    return columns % block_values(type) == 0 && !splits_blocks;
}

FilePlace StoredMatrix::place(uint64_t row) const {
    return data + stored_row(row) * stored_bytes(*this, columns);
}

const uint8_t* RowReader::gather(const StoredMatrix& matrix, uint64_t stored_row) {
    constexpr uint64_t kBandRows = 256;
    const uint64_t size = row_bytes(matrix.type, 1), first = stored_row / kBandRows * kBandRows,
                   bytes = size * std::min(kBandRows, matrix.stored_rows - first);
    if (const FilePlace start = matrix.data + first * size; start != band_start_) {
        band_start_ = {};
        band_.resize(matrix.columns * bytes);
        for (uint64_t column = 0; column < matrix.columns; ++column) {
            (start + column * matrix.stored_rows * size).read({&band_[column * bytes], bytes});
        }
        band_start_ = start;
    }
    gathered_.resize(matrix.columns * size);
    for (uint64_t column = 0; column < matrix.columns; ++column) {
        std::copy_n(&band_[column * bytes + (stored_row - first) * size], size,
                    &gathered_[column * size]);
    }
    return gathered_.data();
}

RowReader::Row RowReader::fetch(const StoredMatrix& matrix, uint64_t row) {
    const uint64_t number = matrix.stored_row(row);
    if (matrix.packing == Packing::kTransposed) return {matrix, number, gather(matrix, number)};
    Row result = {matrix, number,
                  values_.at(matrix.place(row), stored_bytes(matrix, matrix.columns))};
    if (matrix.packing == Packing::kE4m3Rows) {
        const TileScales& tiles = matrix.scales;
        const uint64_t bytes = row_bytes(tiles.type, (matrix.columns - 1) / tiles.tile_columns + 1);
        result.scales = scales_.at(tiles.data + result.number / tiles.tile_rows * bytes, bytes);
    } else if (matrix.packing == Packing::kE2m1Rows) {
        const uint64_t bytes =
            matrix.columns / (matrix.type == SI_TYPE_MXFP4 ? kSmallBlock : kNvfp4Group);
        result.scales = scales_.at(matrix.group_scales + result.number * bytes, bytes);
    }
    return result;
}

void RowReader::read_blocks(const StoredMatrix& matrix, uint64_t row, uint8_t* blocks) {
    const Row source = fetch(matrix, row);
    if (matrix.packing == Packing::kBlocks || matrix.packing == Packing::kTransposed) {
        std::memcpy(blocks, source.stored, row_bytes(matrix.type, matrix.columns));
        return;
    }
    const auto put = [&](const auto& block) {
        std::memcpy(blocks, &block, sizeof block);
        blocks += sizeof block;
    };
    const uint32_t step = block_values(matrix.type);
    for (uint64_t column = 0; column < matrix.columns; column += step) {
        if (matrix.packing == Packing::kE4m3Rows) {
            BlockFp8 block = {source.tile_scale(column), {}};
            std::memcpy(block.codes, source.stored + column, sizeof block.codes);
            check_codes(block.codes, sizeof block.codes, source.number);
            put(block);
        } else if (matrix.packing == Packing::kE2m1Rows) {
            matrix.type == SI_TYPE_MXFP4 ? put(source.pack_mxfp4(column))
                                         : put(source.pack_nvfp4(column));
        } else {
            put(pack_mq4v2(matrix.packing, source.stored + stored_bytes(matrix, column)));
        }
    }
}

void RowReader::read_floats(const StoredMatrix& matrix, uint64_t row, float* values) {
    const Row source = fetch(matrix, row);
    const uint64_t columns = matrix.columns;
    if (matrix.packing == Packing::kE4m3Rows) {
        check_codes(source.stored, columns, source.number);
        float scale = 0;
        for (uint64_t i = 0; i < columns; ++i) {
            if (i % matrix.scales.tile_columns == 0) scale = source.tile_scale(i);
            values[i] = scale * e4m3_to_f32(source.stored[i]);
        }
    } else if (matrix.packing == Packing::kE2m1Rows && matrix.type == SI_TYPE_MXFP4) {
        for (uint64_t i = 0; i < columns; i += kSmallBlock) {
            const BlockMxfp4 block = source.pack_mxfp4(i);
            dequantise_row(matrix.type, &block.exponent, values + i, kSmallBlock);
        }
    } else if (matrix.packing == Packing::kE2m1Rows) {
        for (uint64_t i = 0; i < columns; ++i) {
            const int8_t doubled = codebooks::kDoubledE2m1[stream_code(source.stored, 4, i)];
            values[i] = e4m3_to_f32(source.nvfp4_scale(i)) / 2 * static_cast<float>(doubled);
        }
    } else {
        dequantise_row(matrix.type, source.stored, values, columns);
    }
    if (const std::optional<float> factor = matrix.factor) {
        for (uint64_t i = 0; i < columns; ++i) values[i] *= *factor;
    }
}

}  // namespace sparkinfer
