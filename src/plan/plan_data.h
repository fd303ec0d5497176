// A plan that owns its ops and values, as lowering makes it and the passes change it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "plan.h"

namespace sparkinfer {

struct Plan {
    std::vector<si_op> ops;
    std::vector<si_value> values;
    uint32_t buffer_count = 0;
    uint32_t head_begin = 0;
    uint32_t max_rows = 0;
    // Exposed values: what a drafter's plan is fed, and the model's taps.
    int32_t input = SI_NONE, tap = SI_NONE;
    // Exposed too: the two sides of the exchange op that this plan answers.
    std::vector<int32_t> given = {}, returned = {};
};

// Valid while the plan is unchanged.
inline si_plan view_of(const Plan& plan) {
    return {.ops = plan.ops.data(),
            .values = plan.values.data(),
            .op_count = static_cast<uint32_t>(plan.ops.size()),
            .value_count = static_cast<uint32_t>(plan.values.size()),
            .buffer_count = plan.buffer_count,
            .head_begin = plan.head_begin,
            .max_rows = plan.max_rows};
}

inline uint32_t count_ops(const Plan& plan, si_op_kind kind) {
    return static_cast<uint32_t>(std::ranges::count(plan.ops, kind, &si_op::kind));
}

}  // namespace sparkinfer
