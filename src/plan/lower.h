// From layer descriptions to ops.
#pragma once

#include "models/model.h"
#include "plan/plan_data.h"

namespace sparkinfer {

// Every product that needs a packed input gets a quantise op of its own, and values have no buffers
// yet: run_passes follows. `wide_f16` is the backend's trait. `prepares_experts` is the path
// moe_prepared_a8w4, for a narrow plan of a model that its predicate takes.
Plan lower(const ModelDescription& model, uint32_t max_rows, bool wide_f16,
           bool prepares_experts = false);

}  // namespace sparkinfer
