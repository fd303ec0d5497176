// Rewrites of a lowered plan. None changes a bit of its results.
#pragma once

#include <span>

#include "plan/plan_data.h"

namespace sparkinfer {

// These three return how many quantise ops they removed.

// The path activation_memo: a value is quantised once for all readers that take the same kind.
uint32_t merge_quantise_ops(Plan& plan);
// A norm with exactly one quantise op writes the packed value itself.
uint32_t fold_quantise_into_norms(Plan& plan);
// The path epilogue_q8: a producer whose only reader is a quantise op writes that op's output.
uint32_t fold_quantise_into_producers(Plan& plan);

// Drops the values that no op writes, and lets those that are never live together share a buffer.
void assign_buffers(Plan& plan);

// Renumbers the weights that the plans read from 0, in their order, and gives their old indices.
std::vector<uint32_t> drop_unused_weights(std::span<Plan> plans);

struct PassOptions {
    bool activation_memo = true;
    bool epilogue_q8 = true;
};

// The quantise ops that each path removed.
struct PassEffects {
    uint32_t activation_memo = 0;
    uint32_t epilogue_q8 = 0;
};

// Runs the passes in order, which leaves the plan ready for a backend.
PassEffects run_passes(Plan& plan, const PassOptions& options);

}  // namespace sparkinfer
