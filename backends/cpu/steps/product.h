// A matrix with its kernel, multiplied one tile of kTileRows outputs at a time.
#pragma once

#include <algorithm>

#include "cpu/steps/step.h"

namespace sparkinfer::cpu {

class Product {
public:
    Product() = default;
    // Chooses the kernel, notes it in `step`, and reserves the step's scratch for one tile.
    Product(const Site& site, const si_product& product, uint32_t inputs_per_row, Step& step);

    [[nodiscard]] bool present() const { return multiply_ != nullptr; }
    [[nodiscard]] uint32_t tiles() const { return (rows_ + kTileRows - 1) / kTileRows; }
    [[nodiscard]] uint32_t tile_rows(uint32_t tile) const {
        return std::min(kTileRows, rows_ - tile * kTileRows);
    }
    [[nodiscard]] uint64_t slab_bytes() const { return row_bytes_ * rows_; }

    // The list of input vectors, which the step fills before it multiplies.
    [[nodiscard]] const std::byte** inputs(const Pass& pass) const {
        return inputs_.in(pass.shared_scratch);
    }
    // Fills it with the input's rows, in order.
    void gather_rows(const Pass& pass) const;
    // Returns kTileRows products for each of inputs [first, first + count), bias included,
    // in the worker's scratch.
    float* multiply_tile(const Pass& pass, uint32_t worker, uint32_t slab, uint32_t tile,
                         uint32_t first, uint32_t count) const;
    // The same for an up matrix, after its gate. A squared ReLU has one matrix as both, whose
    // products are then only copied.
    float* multiply_beside(const Product& gate, const Pass& pass, uint32_t worker, uint32_t slab,
                           uint32_t tile, uint32_t first, uint32_t count) const;

private:
    si_product operands_{SI_NONE, SI_NONE, SI_NONE};
    Multiply multiply_ = nullptr;
    si_type type_ = SI_TYPE_F32;
    const float* factors_ = nullptr;
    size_t row_bytes_ = 0;
    uint32_t rows_ = 0, columns_ = 0;
    bool use_amx_ = false;
    Region<const std::byte*> inputs_;
    Region<float> products_;
    Region<std::byte> scratch_;
};

}  // namespace sparkinfer::cpu
