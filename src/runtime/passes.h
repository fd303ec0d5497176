// What every part of the runtime knows about passes.
#pragma once

#include <algorithm>

#include "exec/model.h"
#include "platform/error.h"

namespace sparkinfer {

inline void require_finite(int32_t sampled) {
    if (sampled == SI_TOKEN_INVALID) {
        fail(SI_NUMERIC,
             "the model gave logits that are not finite: its weights are damaged, or its attention "
             "has values beyond 65,504, which the cache cannot hold");
    }
}

// The most drafts of one sequence in a round, and the most rows of one sequence in a narrow pass.
// SI_NARROW_ROWS is the most rows of a whole narrow pass.
constexpr uint32_t kMostDrafts = 15;
constexpr uint32_t kRunRows = kMostDrafts + 1;
static_assert(kRunRows <= SI_NARROW_ROWS);

// Plans are numbered in this order. A small context or a tight budget leaves no wide plan.
constexpr uint32_t kNarrowPlan = 0;
constexpr uint32_t kWidePlan = 1;

// The plan for so many rows of one sequence.
inline uint32_t plan_for(size_t rows) {
    return rows <= kRunRows ? kNarrowPlan : kWidePlan;
}

// The most rows of one sequence in any pass of the model.
inline uint32_t most_run_rows(const exec::Model& model) {
    const bool has_wide_plan = model.max_rows() > SI_NARROW_ROWS;
    return has_wide_plan ? model.max_rows() : std::min(model.max_rows(), kRunRows);
}

}  // namespace sparkinfer
