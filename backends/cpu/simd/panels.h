// A panel is kPanelColumns of a task's rows, unpacked once for all its inputs. It fits the nearest
// cache, and holds the operands of each group strip by strip.
#pragma once

#include "cpu/simd/strips.h"

namespace sparkinfer::cpu::SI_SIMD {

constexpr size_t kPanelColumns = 256;
constexpr size_t kPanelStrips = kTileRows / kLanes;
constexpr size_t kPanelBytes = kPanelColumns / 16 * kPanelStrips * sizeof(Operand<8, 16>);

struct PanelFormat {
    int bits;
    size_t group_columns;
    // Unpacks columns [first, first + count) of one strip into the job's scratch.
    void (*fill)(const Multiplication& job, size_t strip, size_t first, size_t count);
};

void multiply_by_panels(const Multiplication& job, const PanelFormat& format);

}  // namespace sparkinfer::cpu::SI_SIMD
