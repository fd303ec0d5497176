// Small questions about plans and models that the executor and the backends both ask.
#pragma once

#include <algorithm>
#include <span>

#include "device.h"
#include "platform/error.h"

namespace sparkinfer {

// The op that ends the plan's head, or null if the plan samples nothing.
inline const si_op* sample_op(const si_plan& plan) {
    const si_op* last = plan.op_count > plan.head_begin ? &plan.ops[plan.op_count - 1] : nullptr;
    return last != nullptr && last->kind == SI_OP_SAMPLE ? last : nullptr;
}

inline uint32_t vocabulary_of(const si_plan& plan) {
    const si_op* op = sample_op(plan);
    return op != nullptr ? plan.values[op->sample.logits].width : 0;
}

inline bool is_wide(const si_plan& plan) {
    return plan.max_rows > SI_NARROW_ROWS;
}

inline uint32_t widest_rows(const si_model_desc& desc) {
    uint32_t rows = 0;
    for (uint32_t i = 0; i < desc.plan_count; ++i) {
        if (desc.plans[i].max_rows > rows) rows = desc.plans[i].max_rows;
    }
    return rows;
}

inline bool has_wide_routes(const si_model_desc& desc) {
    return std::any_of(desc.plans, desc.plans + desc.plan_count, [](const si_plan& plan) {
        const std::span ops(plan.ops, plan.op_count);
        return is_wide(plan) && std::ranges::count(ops, SI_OP_ROUTE, &si_op::kind) != 0;
    });
}

inline bool is_borrowed(const si_model_desc& desc, uint32_t weight) {
    return desc.companion.lenders != nullptr && desc.companion.lenders[weight] != SI_NONE;
}

}  // namespace sparkinfer
