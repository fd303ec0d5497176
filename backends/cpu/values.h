// Where a plan's values live. F16 values are kept as the floats that they round to.
#pragma once

#include <vector>

#include "common/value_places.h"
#include "cpu/kernels.h"

namespace sparkinfer::cpu {

struct Route {
    uint32_t expert;
    float weight;
};

struct Value {
    si_value_kind kind = SI_VALUE_F32;
    uint32_t width = 0, slots = 1;
    size_t stride = 0;  // bytes from one slot to the next
    std::byte* data = nullptr;

    [[nodiscard]] std::byte* at(size_t row, size_t slot = 0) const {
        return data + (row * slots + slot) * stride;
    }
    [[nodiscard]] float* floats(size_t row, size_t slot = 0) const {
        return reinterpret_cast<float*>(at(row, slot));
    }
    [[nodiscard]] Route* routes(size_t row) const { return reinterpret_cast<Route*>(at(row)); }

    // Converts elements [first, first + count) of one of this value's vectors to its kind. Every
    // producer ends here, which is why folded and separate quantisation give the same bits.
    void store(const Kernels& kernels, std::byte* vector, uint32_t first, uint32_t count,
               const float* source) const;
};

class ValueLayout {
public:
    ValueLayout(const si_plan& plan, const Kernels& kernels);

    [[nodiscard]] size_t bytes() const { return places_.bytes; }
    [[nodiscard]] Value view(int32_t value, std::byte* block, uint32_t first_row = 0) const;

private:
    ValuePlaces places_;
    std::vector<Value> shapes_;  // without their data
};

}  // namespace sparkinfer::cpu
