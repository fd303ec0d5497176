#include "cpu/values.h"

#include <algorithm>

#include "common/plan_walk.h"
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

ValueLayout::ValueLayout(const si_plan& plan, const Kernels& kernels) : places_(plan.value_count) {
    std::vector<bool> in_head(plan.value_count);
    for (uint32_t op = plan.head_begin; op < plan.op_count; ++op) {
        for_each_output(plan.ops[op], [&](int32_t value) { in_head[value] = true; });
    }
    std::vector<size_t> buffer_bytes(plan.buffer_count);
    for (uint32_t i = 0; i < plan.value_count; ++i) {
        const si_value& value = plan.values[i];
        const size_t stride = aligned(vector_bytes(value, kernels));
        const size_t rows = in_head[i] && value.exposed == 0
                                ? std::min<uint32_t>(plan.max_rows, SI_NARROW_ROWS)
                                : plan.max_rows;
        places_[i].shape = {value.kind, value.width, value.slots, stride};
        size_t& bytes = buffer_bytes.at(value.buffer);
        bytes = std::max(bytes, rows * value.slots * stride);
    }
    std::vector<size_t> buffer_offsets;
    for (const size_t bytes : buffer_bytes) {
        buffer_offsets.push_back(bytes_);
        bytes_ += bytes;
    }
    for (uint32_t i = 0; i < plan.value_count; ++i) {
        places_[i].offset = buffer_offsets[plan.values[i].buffer];
    }
}

Value ValueLayout::view(int32_t value, std::byte* block) const {
    if (value == SI_NONE) return {};
    const Place& place = places_[value];
    Value result = place.shape;
    result.data = block + place.offset;
    return result;
}

}  // namespace sparkinfer::cpu
