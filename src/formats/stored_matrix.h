// A matrix as a file stores it, and its conversion to the blocks of a weight type.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "formats/tensor.h"

namespace sparkinfer {

// A number of a type without blocks for each tile of a matrix, row by row.
struct TileScales {
    si_type type = SI_TYPE_F32;
    FilePlace data = {};
    uint64_t tile_rows = 1, tile_columns = 1;
};

struct StoredMatrix {
    si_type type = SI_TYPE_F32;
    Packing packing = Packing::kBlocks;
    FilePlace data = {};
    uint64_t columns = 0;
    uint64_t first_row = 0;            // of `data`: the one that its rows count from
    TileScales scales = {};            // of kE4m3Rows
    FilePlace group_scales = {};       // of kE2m1Rows: a byte for each 16 values, or 32 of MXFP4
    std::optional<float> factor = {};  // which its blocks leave out
    uint64_t row_step = 1;             // from one of its rows to the next, among those of `data`
    uint64_t stored_rows = 0;          // of kTransposed: how many `data` has

    // Whether the blocks of `type` can hold it.
    [[nodiscard]] bool fits_blocks() const;
    [[nodiscard]] uint64_t stored_row(uint64_t row) const { return first_row + row * row_step; }
    // Where a row's values start, unless it is transposed.
    [[nodiscard]] FilePlace place(uint64_t row) const;
};

// Reads ahead, so rows are best taken in order. A stored NaN, or a scale that its type cannot hold,
// is an error when its row is read.
class RowReader {
public:
    void read_blocks(const StoredMatrix& matrix, uint64_t row, uint8_t* blocks);
    // The factor included. Not for a rotated type.
    void read_floats(const StoredMatrix& matrix, uint64_t row, float* values);

private:
    struct Row;

    Row fetch(const StoredMatrix& matrix, uint64_t row);
    const uint8_t* gather(const StoredMatrix& matrix, uint64_t stored_row);

    FileWindow values_{32 << 10}, scales_{4 << 10};
    // Some adjacent rows of a transposed matrix, as they are stored from `band_start_` on, and one
    // of them by itself.
    FilePlace band_start_;
    std::vector<uint8_t> band_, gathered_;
};

}  // namespace sparkinfer
