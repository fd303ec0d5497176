// A matrix as a file stores it, and its conversion to the blocks of a weight type.
#pragma once

#include <cstdint>
#include <optional>

#include "formats/tensor.h"

namespace sparkinfer {

// A number of a type without blocks for each tile of a matrix, row by row.
struct TileScales {
    si_type type = SI_TYPE_F32;
    const uint8_t* data = nullptr;
    uint64_t tile_rows = 1, tile_columns = 1;
};

// A stored NaN, or a scale that its type cannot hold, is an error when its row is read.
struct StoredMatrix {
    si_type type = SI_TYPE_F32;
    Packing packing = Packing::kBlocks;
    const uint8_t* data = nullptr;
    uint64_t columns = 0;
    uint64_t first_row = 0;                 // of `data`: the one that the calls below count from
    TileScales scales = {};                 // of kE4m3Rows
    const uint8_t* group_scales = nullptr;  // of kE2m1Rows: E4M3, one for each 16 values of a row
    std::optional<float> factor = {};       // which its blocks leave out

    // Whether the blocks of `type` can hold it.
    [[nodiscard]] bool fits_blocks() const;
    // Where a row's values start.
    [[nodiscard]] const uint8_t* address(uint64_t row) const;
    void read_blocks(uint64_t row, uint8_t* blocks) const;
    // The factor included. Not for a rotated type.
    void read_floats(uint64_t row, float* values) const;
};

}  // namespace sparkinfer
