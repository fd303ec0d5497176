// A weight's slabs times floats that a step made itself, which are not quantised for any type.
#pragma once

#include "cpu/steps/step.h"

namespace sparkinfer::cpu {

class SlabProduct {
public:
    // Chooses the kernel, notes it in `step`, and reserves its scratch there.
    SlabProduct(const Site& site, int32_t weight, Step& step);

    [[nodiscard]] uint32_t columns() const { return weight_.columns; }
    [[nodiscard]] uint32_t rows() const { return weight_.rows; }
    [[nodiscard]] uint64_t slab_bytes() const { return row_bytes_ * weight_.rows; }

    // results[i * stride + row] = slab[row] . inputs[i]
    void multiply(const Pass& pass, uint32_t worker, uint32_t slab,
                  std::span<const float* const> inputs, float* results, size_t stride = 0) const;

private:
    int32_t index_;
    const si_weight& weight_;
    size_t row_bytes_;
    Multiply multiply_;
    Region<std::byte> scratch_;
};

}  // namespace sparkinfer::cpu
