// How a matrix lies in device memory: a lossless reordering of the file's bytes.
//
// A slab is a list of strips of 8 rows, and a strip a list of tiles. A tile has 32 columns of a
// type without blocks, 64 of FP8, 128 of a type with small blocks and 256 of any other. A row's
// part of it has each field of its blocks in turn, so that codes are aligned. The 8 parts are
// interleaved 16 bytes at a time, and any rest 4 at a time: an octet's load is one line. Padding is
// zeros.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "plan.h"

namespace sparkinfer::vulkan {

struct TileShape {
    explicit TileShape(const si_weight& weight);

    // The specialisation constant of shaders/formats.glsl. It is never 0.
    [[nodiscard]] uint32_t format() const { return type | blocks << 12 | words << 16; }
    [[nodiscard]] uint64_t strip_bytes() const;
    [[nodiscard]] uint64_t slab_bytes() const { return strips * strip_bytes(); }

    si_type type;
    uint32_t blocks, words;  // of 32 values and of 4 bytes, in one row's part of a tile
    uint32_t strip_tiles, strips;
};

// `strip` counts through all slabs of `data`, the whole weight in its file layout. It returns the
// strip's rows there.
std::span<const uint8_t> make_strip(const si_weight& weight, const std::byte* data, uint64_t strip,
                                    std::byte* tiles);

// The table in which kernels look up a type's codes. Most types have none.
std::vector<int8_t> make_codebook(si_type type);

}  // namespace sparkinfer::vulkan
