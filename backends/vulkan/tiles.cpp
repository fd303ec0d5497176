#include "vulkan/tiles.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "blocks/blocks.h"
#include "common/codebooks.h"
#include "vulkan/arithmetic.h"
#include "vulkan/shaders/args.h"

namespace sparkinfer::vulkan {
namespace {

constexpr uint32_t kQuadBytes = 16, kWordBytes = 4;
constexpr uint32_t kMostPartBytes = 256;

// Where a block is cut into fields. A tile has them last to first; 0 is no cut.
std::array<uint32_t, 2> field_cuts(si_type type) {
    switch (type) {
        case SI_TYPE_MXFP4: return {0, 1};
        case SI_TYPE_Q4_0:
        case SI_TYPE_Q8_0:
        case SI_TYPE_IQ4_NL:
        case SI_TYPE_IQ1_S:
        case SI_TYPE_IQ2_XXS:
        case SI_TYPE_IQ2_XS:
        case SI_TYPE_IQ2_S:
        case SI_TYPE_IQ3_XXS:
        case SI_TYPE_IQ3_S: return {0, 2};
        case SI_TYPE_Q4_1:
        case SI_TYPE_NVFP4:
        case SI_TYPE_FP8: return {0, 4};
        case SI_TYPE_IQ4_XS:
        case SI_TYPE_MQ4V2: return {0, 8};
        case SI_TYPE_Q5_0: return {2, 6};
        case SI_TYPE_Q5_1: return {4, 8};
        default: return {0, 0};
    }
}

uint32_t tile_columns(si_type type) {
    if (!has_blocks(type)) return kBlock;
    if (type == SI_TYPE_FP8) return kMediumBlock;
    return block_values(type) == kLargeBlock ? kLargeBlock : 4 * kBlock;
}

// Byte i of each 16 has values 2i and 2i + 1, and gets values i and i + 16 instead.
void pair_as_q4_0(std::span<std::byte> codes) {
    for (size_t first = 0; first < codes.size(); first += kQuadBytes) {
        std::array<std::byte, kQuadBytes> old{};
        std::copy_n(&codes[first], kQuadBytes, old.begin());
        const auto code = [&](uint32_t i) { return old[i / 2] >> (i % 2 * 4) & std::byte{15}; };
        for (uint32_t i = 0; i < kQuadBytes; ++i) codes[first + i] = code(i) | code(i + 16) << 4;
    }
}

using Part = std::array<std::byte, kMostPartBytes>;

// `held` is the start of a row's part of `size` bytes, and zeros follow it.
Part sort_fields(si_type type, std::span<const std::byte> held, uint64_t size) {
    Part part{};
    const auto [first_cut, second_cut] = field_cuts(type);
    const uint64_t unit = block_bytes(type), ends[] = {unit, second_cut, first_cut, 0};
    std::byte* field = part.data();
    for (size_t i = 0; i < 3 && ends[i] != 0; ++i) {
        const uint64_t bytes = ends[i] - ends[i + 1];
        for (uint64_t block = 0; block < size; block += unit, field += bytes) {
            if (block < held.size()) std::memcpy(field, &held[block + ends[i + 1]], bytes);
        }
    }
    if (type == SI_TYPE_MQ4V2) pair_as_q4_0(std::span(part).first(kLargeBlock / 2));
    return part;
}

// Zeros fill the part's last word.
void interleave(std::span<const std::byte> part, size_t row, std::byte* tile) {
    const size_t words = divide_up(part.size(), kWordBytes), quads = words / 4;
    const auto word_place = [&](size_t i) {
        return tile +
               kWordBytes * (i < 4 * quads ? (i / 4 * kOctet + row) * 4 + i % 4 : i * kOctet + row);
    };
    size_t at = 0;
    for (; at + kQuadBytes <= part.size(); at += kQuadBytes) {
        std::memcpy(tile + at * kOctet + row * kQuadBytes, &part[at], kQuadBytes);
    }
    for (; at < part.size(); at += kWordBytes) {
        std::array<std::byte, kWordBytes> word{};
        for (size_t i = 0; i < kWordBytes && at + i < part.size(); ++i) word[i] = part[at + i];
        std::memcpy(word_place(at / kWordBytes), word.data(), kWordBytes);
    }
}

// Spells out each entry of the grid, which has `count` indices into `levels`.
std::vector<int8_t> expand(std::span<const uint16_t> grid, std::span<const int8_t> levels,
                           uint32_t count) {
    const uint32_t bits = 16 / count;
    std::vector<int8_t> table;
    for (const uint32_t entry : grid) {
        for (uint32_t i = 0; i < count; ++i) {
            table.push_back(levels[entry >> i * bits & ((1 << bits) - 1)]);
        }
    }
    return table;
}

}  // namespace

TileShape::TileShape(const si_weight& weight)
    : type(weight.type),
      blocks(tile_columns(type) / kBlock),
      words(divide_up(static_cast<uint32_t>(row_bytes(type, tile_columns(type))), kWordBytes)),
      strip_tiles(divide_up(weight.columns, tile_columns(type))),
      strips(divide_up(weight.rows, kOctet)) {}

uint64_t TileShape::strip_bytes() const {
    return uint64_t{strip_tiles} * words * kWordBytes * kOctet;
}

std::span<const uint8_t> make_strip(const si_weight& weight, const std::byte* data, uint64_t strip,
                                    std::byte* tiles) {
    const TileShape shape(weight);
    const uint64_t file_row = row_bytes(weight.type, weight.columns);
    const uint64_t file_part = row_bytes(weight.type, shape.blocks * kBlock);
    const uint64_t first_row = strip % shape.strips * kOctet;
    data += (strip / shape.strips * weight.rows + first_row) * file_row;
    const bool has_fields = field_cuts(weight.type)[1] != 0;

    for (size_t row = 0; row < kOctet; ++row) {
        std::byte* tile = tiles;
        for (uint64_t start = 0; start < file_row; start += file_part) {
            const bool exists = first_row + row < weight.rows;
            const std::span held = exists ? std::span(data + row * file_row + start,
                                                      std::min(file_part, file_row - start))
                                          : std::span<const std::byte>();
            if (has_fields || held.size() < file_part) {
                const Part part = sort_fields(weight.type, held, file_part);
                interleave(std::span(part).first(file_part), row, tile);
            } else {
                interleave(held, row, tile);
            }
            tile += size_t{shape.words} * kWordBytes * kOctet;
        }
    }
    return {reinterpret_cast<const uint8_t*>(data),
            std::min<uint64_t>(kOctet, weight.rows - first_row) * file_row};
}

std::vector<int8_t> make_codebook(si_type type) {
    using namespace codebooks;
    std::vector<int8_t> table;
    switch (type) {
        case SI_TYPE_IQ2_XXS: return expand(kIq2XxsGrid, kIq2Levels, 8);
        case SI_TYPE_IQ2_XS: return expand(kIq2XsGrid, kIq2Levels, 8);
        case SI_TYPE_IQ2_S: return expand(kIq2SGrid, kIq2Levels, 8);
        case SI_TYPE_IQ3_XXS: return expand(kIq3XxsGrid, kIq3XxsLevels, 4);
        case SI_TYPE_IQ3_S: return expand(kIq3SGrid, kIq3SLevels, 4);
        case SI_TYPE_IQ1_S:
        case SI_TYPE_IQ1_M:
            for (const int eighth : {1, -1}) {
                for (const int8_t level : expand(kIq1Grid, kIq1Levels, 8)) {
                    table.push_back(static_cast<int8_t>(8 * level + eighth));
                }
            }
            return table;
        case SI_TYPE_IQ4_NL:
        case SI_TYPE_IQ4_XS:
            for (uint32_t byte = 0; byte < 256; ++byte) {
                table.insert(table.end(), {kIq4Levels[byte % 16], kIq4Levels[byte / 16], 0, 0});
            }
            return table;
        default: return table;
    }
}

}  // namespace sparkinfer::vulkan
