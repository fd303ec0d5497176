// What every part of the runtime knows about passes.
#pragma once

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

// A round verifies a sequence's drafts in one narrow pass, behind the token that they follow.
constexpr uint32_t kMostDrafts = SI_RUN_ROWS - 1;

// Plans are numbered in this order. A small context or a tight budget leaves no wide plan.
constexpr uint32_t kNarrowPlan = 0;
constexpr uint32_t kWidePlan = 1;

// The plan for so many rows of one sequence.
inline uint32_t plan_for(size_t rows) {
    return rows <= SI_RUN_ROWS ? kNarrowPlan : kWidePlan;
}

}  // namespace sparkinfer
