// A plan that owns its ops and values, as lowering makes it and the passes change it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "plan.h"

namespace sparkinfer {

inline constexpr si_product kNoProduct = {SI_NONE, SI_NONE, SI_NONE};

struct Plan {
    std::vector<si_op> ops;
    std::vector<si_value> values;
    uint32_t head_begin = 0;
    uint32_t max_rows = 0;
    bool is_wide = false;
    // Exposed values: what a drafter's plan is fed, and the model's taps.
    int32_t input = SI_NONE, tap = SI_NONE;
    // Exposed too: the two sides of the exchange that this plan answers.
    std::vector<int32_t> given = {}, returned = {};
};

// Valid while the plan is unchanged.
inline si_plan view_of(const Plan& plan) {
    return {.ops = plan.ops.data(),
            .values = plan.values.data(),
            .op_count = static_cast<uint32_t>(plan.ops.size()),
            .value_count = static_cast<uint32_t>(plan.values.size()),
            .head_begin = plan.head_begin,
            .max_rows = plan.max_rows,
            .is_wide = plan.is_wide ? 1U : 0U};
}

// For the caller to fill in.
inline si_op& append_op(Plan& plan, si_op_kind kind, const char* name) {
    return plan.ops.emplace_back(si_op{.kind = kind, .name = name});
}

inline uint32_t count_ops(const Plan& plan, si_op_kind kind) {
    return static_cast<uint32_t>(std::ranges::count(plan.ops, kind, &si_op::kind));
}

}  // namespace sparkinfer
