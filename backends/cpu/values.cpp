#include "cpu/values.h"

#include <algorithm>
#include <span>

#include "cpu/buffer.h"
#include "cpu/scalar_maths.h"
#include "platform/error.h"

namespace sparkinfer::cpu {
namespace {

size_t vector_bytes(const si_value& value, const Kernels& kernels) {
    if (value.kind == SI_VALUE_ROUTES) return value.width * sizeof(Route);
    if (value.kind != SI_VALUE_Q8) return value.width * sizeof(float);
    if (value.width % kQ8Block != 0) {
        fail(SI_UNSUPPORTED, "a value of width ", value.width, " does not fill 8-bit blocks of 32");
    }
    return kernels.q8_bytes(value.width);
}

}  // namespace

void Value::store(const Kernels& kernels, std::byte* vector, uint32_t first, uint32_t count,
                  const float* source) const {
    if (kind == SI_VALUE_Q8) {
        kernels.quantise(source, first, count, vector);
        return;
    }
    float* target = reinterpret_cast<float*>(vector) + first;
    if (kind == SI_VALUE_F16) {
        std::transform(source, source + count, target, round_as_f16);
    } else {
        std::copy_n(source, count, target);
    }
}

ValueLayout::ValueLayout(const si_plan& plan, const Kernels& kernels)
    : places_(place_values(plan, [&](const si_value& value, uint64_t rows) {
          return rows * value.slots * aligned(vector_bytes(value, kernels));
      })) {
    for (const si_value& value : std::span(plan.values, plan.value_count)) {
        shapes_.push_back(
            {value.kind, value.width, value.slots, aligned(vector_bytes(value, kernels))});
    }
}

Value ValueLayout::view(int32_t value, std::byte* block, uint32_t first_row) const {
    if (value == SI_NONE) return {};
    Value result = shapes_[value];
    result.data = block + places_.offsets[value] + size_t{first_row} * result.slots * result.stride;
    return result;
}

}  // namespace sparkinfer::cpu
