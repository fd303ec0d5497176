// The generic trait, for the 2- and 3-bit types and IQ1_M. A tile is a header and the file's block
// of each row. One function decodes them all, out of line, so a further type adds no code to the
// loops of the others.
#pragma once

#include "gpu/kernels/formats/codes.cuh"

namespace sparkinfer::gpu {

struct FileTileHeader {
    si_type type;
    uint32_t block_bytes;
    uint32_t unused[2];
};
static_assert(sizeof(FileTileHeader) == kFileTileHeaderBytes);

// 16 columns of a row. Word t has the signed codes that lane t of a matrix instruction holds.
struct Piece {
    uint32_t words[4];
    float scale, offset;
};

// A block of the file, whose fields are aligned to two bytes.
struct FileBlock {
    const uint8_t* bytes;

    [[nodiscard]] SI_DEVICE_FN uint32_t half(uint32_t offset) const {
        return element<uint16_t>(bytes + offset, 0);
    }
    [[nodiscard]] SI_DEVICE_FN uint32_t word(uint32_t offset) const {
        return half(offset) | half(offset + 2) << 16;
    }
    [[nodiscard]] SI_DEVICE_FN float scale(uint32_t offset) const {
        return unpack_halves(half(offset)).x;
    }
    [[nodiscard]] SI_DEVICE_FN uint32_t nibble(uint32_t offset, uint32_t index) const {
        return bytes[offset + index / 2] >> (index % 2 * 4) & 15;
    }
};

// From the codes of columns 0 to 7 and 8 to 15.
SI_DEVICE_FN Piece piece_of(uint2 first, uint2 second, float scale, float offset = 0) {
    return {{pick_bytes(first.x, second.x, 0x5140), pick_bytes(first.x, second.x, 0x7362),
             pick_bytes(first.y, second.y, 0x5140), pick_bytes(first.y, second.y, 0x7362)},
            scale,
            offset};
}

// In all of these, piece j is columns 16j onwards of the block.
SI_DEVICE_FN Piece q2_k_piece(FileBlock block, uint32_t j) {
    const auto codes = [&](uint32_t i) {
        return block.word(16 + j / 8 * 32 + j % 2 * 16 + 4 * i) >> (j / 2 % 4 * 2) & 0x03030303;
    };
    return piece_of({codes(0), codes(1)}, {codes(2), codes(3)},
                    block.scale(80) * static_cast<float>(block.bytes[j] & 15),
                    -block.scale(82) * static_cast<float>(block.bytes[j] >> 4));
}

SI_DEVICE_FN Piece q3_k_piece(FileBlock block, uint32_t j) {
    const auto codes = [&](uint32_t i) {
        const uint32_t low = block.word(32 + j / 8 * 32 + j % 2 * 16 + 4 * i) >> (j / 2 % 4 * 2),
                       negative = ~block.word(j % 2 * 16 + 4 * i) >> (j / 2) & 0x01010101;
        return (low & 0x03030303) | negative * 0xfc;
    };
    const uint32_t multiple = (block.bytes[96 + j % 8] >> (j / 8 * 4) & 15) |
                              (block.bytes[104 + j % 4] >> (j / 4 * 2) & 3) << 4;
    return piece_of({codes(0), codes(1)}, {codes(2), codes(3)},
                    block.scale(108) * (static_cast<float>(multiple) - 32));
}

// A piece of a codebook type, before its look-up: two groups of 8 values, each with its entry and
// 8 bits that choose the upper half of the levels. The scale is unit * (2 * multiple + 1).
struct CodedPiece {
    uint32_t entries[2], signs[2];
    float unit;
    uint32_t multiple;
    Levels levels;
    bool has_nibbles;  // or else 2-bit indices
};

template <size_t kCount>
SI_DEVICE_FN constexpr Levels signed_levels(const int8_t (&magnitudes)[kCount]) {
    return levels_of(
        [&](uint32_t i) { return i % 8 < kCount ? magnitudes[i % 8] * (i < 8 ? 1 : -1) : 0; });
}

// group(k) gives group k's entry and signs.
template <class Group>
SI_DEVICE_FN CodedPiece coded_piece(const Group& group, float unit, uint32_t multiple,
                                    const Levels& levels, bool has_nibbles = false) {
    const uint2 first = group(0), second = group(1);
    return {{first.x, second.x}, {first.y, second.y}, unit, multiple, levels, has_nibbles};
}

// `fields` holds the signs of four groups and a block's multiple.
SI_DEVICE_FN uint32_t signs_in(uint32_t fields, uint32_t group) {
    return codebooks::complete_signs(fields >> (group % 4 * 7) & 127);
}

SI_DEVICE_FN CodedPiece iq1_m_piece(FileBlock block, uint32_t j) {
    constexpr Levels kEighths =
        levels_of([](uint32_t i) { return 8 * (static_cast<int>(i % 8) - 1) + (i < 8 ? 1 : -1); });
    uint32_t scale = 0;
    SI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) scale |= block.half(48 + 2 * i) >> 12 << (4 * i);
    return coded_piece(
        [&](uint32_t k) -> uint2 {
            const uint32_t high = block.nibble(32, 2 * j + k);
            return {codebooks::kIq1Grid[block.bytes[2 * j + k] | (high & 7) << 8], high / 8 * 255};
        },
        unpack_halves(scale).x / 8, block.half(48 + j / 4 * 2) >> (j % 4 * 3) & 7, kEighths);
}

SI_DEVICE_FN CodedPiece iq2_piece(si_type type, FileBlock block, uint32_t j) {
    constexpr Levels kLevels = signed_levels(codebooks::kIq2Levels);
    const float unit = block.scale(0) / 8;
    if (type == SI_TYPE_IQ2_XXS) {
        const uint32_t fields = block.word(6 + j / 2 * 8);
        return coded_piece(
            [&](uint32_t k) -> uint2 {
                return {codebooks::kIq2XxsGrid[block.bytes[2 + j / 2 * 8 + j % 2 * 2 + k]],
                        signs_in(fields, 2 * j + k)};
            },
            unit, fields >> 28, kLevels);
    }
    if (type == SI_TYPE_IQ2_XS) {
        return coded_piece(
            [&](uint32_t k) -> uint2 {
                const uint32_t fields = block.half(2 + 4 * j + 2 * k);
                return {codebooks::kIq2XsGrid[fields & 511],
                        codebooks::complete_signs(fields >> 9)};
            },
            unit, block.nibble(66, j), kLevels);
    }
    return coded_piece(
        [&](uint32_t k) -> uint2 {
            const uint32_t high = block.nibble(66, j) >> (2 * k) & 3;
            return {codebooks::kIq2SGrid[block.bytes[2 + 2 * j + k] | high << 8],
                    block.bytes[34 + 2 * j + k]};
        },
        unit, block.nibble(74, j), kLevels);
}

SI_DEVICE_FN CodedPiece iq3_xxs_piece(FileBlock block, uint32_t j) {
    constexpr Levels kLevels = signed_levels(codebooks::kIq3XxsLevels);
    const uint32_t fields = block.word(66 + j / 2 * 4);
    const auto entry = [&](uint32_t i) -> uint32_t {
        return codebooks::kIq3XxsGrid[block.bytes[2 + 4 * j + i]];
    };
    return coded_piece(
        [&](uint32_t k) -> uint2 {
            return {entry(2 * k) | entry(2 * k + 1) << 16, signs_in(fields, 2 * j + k)};
        },
        block.scale(0) / 4, fields >> 28, kLevels, true);
}

SI_DEVICE_FN CodedPiece iq3_s_piece(FileBlock block, uint32_t j) {
    constexpr Levels kLevels = signed_levels(codebooks::kIq3SLevels);
    const auto entry = [&](uint32_t i) -> uint32_t {
        return codebooks::kIq3SGrid[block.bytes[2 + 4 * j + i] | (block.nibble(66, j) >> i & 1)
                                                                     << 8];
    };
    return coded_piece(
        [&](uint32_t k) -> uint2 {
            return {entry(2 * k) | entry(2 * k + 1) << 16, block.bytes[74 + 2 * j + k]};
        },
        block.scale(0), block.nibble(106, j / 2), kLevels, true);
}

// Eight fields of kBits each move to a nibble of their own.
template <uint32_t kBits>
SI_DEVICE_FN uint32_t spread_to_nibbles(uint32_t fields) {
    fields = (fields | fields << (16 - 4 * kBits)) & ((1U << 4 * kBits) - 1) * 0x00010001;
    fields = (fields | fields << (8 - 2 * kBits)) & ((1U << 2 * kBits) - 1) * 0x01010101;
    return (fields | fields << (4 - kBits)) & ((1U << kBits) - 1) * 0x11111111;
}

// Columns 16j onwards of a row of a tile.
SI_OUT_OF_LINE Piece decode_piece(const uint8_t* tile, uint32_t row, uint32_t j) {
    const auto& header = *reinterpret_cast<const FileTileHeader*>(tile);
    const FileBlock block{tile + sizeof header + row * header.block_bytes};
    CodedPiece coded;
    switch (header.type) {
        case SI_TYPE_Q2_K: return q2_k_piece(block, j);
        case SI_TYPE_Q3_K: return q3_k_piece(block, j);
        case SI_TYPE_IQ1_M: coded = iq1_m_piece(block, j); break;
        case SI_TYPE_IQ3_XXS: coded = iq3_xxs_piece(block, j); break;
        case SI_TYPE_IQ3_S: coded = iq3_s_piece(block, j); break;
        default: coded = iq2_piece(header.type, block, j);
    }
    const auto codes = [&](uint32_t k) {
        const uint32_t indices =
            coded.has_nibbles ? coded.entries[k] : spread_to_nibbles<2>(coded.entries[k]);
        return look_up(indices | spread_to_nibbles<1>(coded.signs[k]) << 3, coded.levels);
    };
    return piece_of(codes(0), codes(1), coded.unit * static_cast<float>(2 * coded.multiple + 1));
}

struct FileBlocks {
    static constexpr bool kQuantised = true;
    static constexpr uint32_t kColumns = kTileColumns;

    template <class BlockAt>
    static SI_DEVICE_FN void pack(uint8_t* tile, si_type type, const BlockAt& block_at) {
        const uint32_t block_bytes = tile_shape(type).block_bytes, row = lane_index() / 2;
        if (lane_index() == 0) element<FileTileHeader>(tile, 0) = {type, block_bytes, {}};
        for (uint32_t i = lane_index() % 2; i < block_bytes / 2; i += 2) {
            element<uint16_t>(tile + sizeof(FileTileHeader) + row * block_bytes, i) =
                element<uint16_t>(block_at(row, 0), i);
        }
    }

    // Lane t decodes step t of its two rows, and trades words with its neighbours.
    static SI_DEVICE_FN void widen(const uint8_t* tile, uint32_t lane, uint32_t pair, float factor,
                                   uint32_t (&fragments)[4][4]) {
        SI_UNROLL
        for (uint32_t half = 0; half < 2; ++half) {
            Piece piece = decode_piece(tile, lane / 4 + 8 * half, 4 * pair + lane % 4);
            transpose_quad(piece.words);
            SI_UNROLL
            for (uint32_t step = 0; step < 4; ++step) {
                const uint32_t factors = shuffle_bits(
                    pack_halves(piece.scale * factor, piece.offset * factor), lane / 4 * 4 + step);
                SI_UNROLL
                for (uint32_t far = 0; far < 2; ++far) {
                    fragments[step][2 * far + half] =
                        fma_halves(bytes_as_halves<true>(piece.words[step], far, 2 + far),
                                   both_halves(factors, 0), both_halves(factors, 1));
                }
            }
        }
    }
};

}  // namespace sparkinfer::gpu
