// A job's use of AMX, whose tile registers are configured for as long as this lives.
#pragma once

#include "cpu/simd/panels.h"

namespace sparkinfer::cpu::avx512 {

class MatrixUnit {
public:
    MatrixUnit(const Multiplication& job, size_t group_columns);
    ~MatrixUnit();
    MatrixUnit(const MatrixUnit&) = delete;
    MatrixUnit& operator=(const MatrixUnit&) = delete;

    // How many of the job's first inputs it takes: whole tiles of evenly spaced ones, if the job
    // may use AMX at all.
    [[nodiscard]] size_t inputs() const { return inputs_; }
    // Adds the panel in the job's scratch to those inputs' products.
    void multiply_panel(size_t first_block, size_t blocks) const;

private:
    const Multiplication& job_;
    size_t group_columns_;
    size_t inputs_ = 0;
    ptrdiff_t stride_ = 0;
};

}  // namespace sparkinfer::cpu::avx512
