// From layer descriptions to ops.
#pragma once

#include <functional>

#include "plan/plan_builder.h"

namespace sparkinfer {

// Every product that needs a packed input gets a quantise op of its own, and values have no buffers
// yet: run_passes follows. `wide_f16` is the backend's trait. `prepares_experts` is the path
// moe_prepared_a8w4, for a narrow plan of a model that its predicate takes.
Plan lower(const ModelDescription& model, uint32_t max_rows, bool wide_f16,
           bool prepares_experts = false);

// Adds ops between a head's product and its sampling, and returns the logits to sample.
using LogitsStep = std::function<int32_t(PlanBuilder&, int32_t logits)>;

// Completes a plan that has made the first layer's input in its own way.
Plan lower_rest(PlanBuilder opened, int32_t stream, const LogitsStep& last_step = {});

}  // namespace sparkinfer
