// The factor that brings a matrix into F16's range. half_range.h says why it needs one.
#pragma once

#include <atomic>
#include <span>

#include "plan.h"

namespace sparkinfer {

// Finds it from the block scales of a weight's file layout, or from its values if it has no blocks.
class WeightRange {
public:
    explicit WeightRange(const si_weight& weight) : weight_(weight) {}

    // Takes whole blocks, in any order and from any threads.
    void include(std::span<const uint8_t> blocks);
    [[nodiscard]] float factor() const;

private:
    const si_weight& weight_;
    std::atomic<int32_t> largest_ = 0;  // the bits of a bound on the magnitudes
};

// The same for a whole weight at once.
float half_factor(const si_weight& weight, const void* data, uint32_t threads);

}  // namespace sparkinfer
