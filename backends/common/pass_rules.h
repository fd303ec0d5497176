// What every backend requires of a pass's outputs and options.
#pragma once

#include "backend.h"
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

inline bool is_steered(const si_pass& pass, uint32_t output) {
    return output < SI_NARROW_ROWS && (pass.options.steered >> output & 1) != 0;
}

inline void require_outputs(const si_pass& pass, const si_plan& plan) {
    for (uint32_t i = 0; i < pass.output_count; ++i) {
        const uint32_t row = pass.outputs[i].row;
        if (row >= pass.row_count || (i > 0 && row <= pass.outputs[i - 1].row)) {
            fail(SI_INVALID_ARGUMENT, "a pass's outputs must name its rows in ascending order");
        }
    }
    const si_pass_options& options = pass.options;
    if (options.in_parts != 0 && plan.max_rows <= SI_NARROW_ROWS) {
        fail(SI_INVALID_ARGUMENT, "only a wide pass runs in parts");
    }
    if (options.steered == 0 && options.logprobs == nullptr) return;
    if (sample_op(plan) == nullptr || pass.output_count == 0 ||
        pass.output_count > SI_NARROW_ROWS) {
        fail(SI_INVALID_ARGUMENT, "masks and log-probabilities need a pass that samples 1 to ",
             SI_NARROW_ROWS, " outputs");
    }
    if (options.steered >> pass.output_count != 0) {
        fail(SI_INVALID_ARGUMENT, "a pass steers an output that it does not have");
    }
    if (options.top_count > SI_MAX_TOP_LOGPROBS) {
        fail(SI_INVALID_ARGUMENT, "a pass ranks at most ", SI_MAX_TOP_LOGPROBS, " tokens");
    }
}

}  // namespace sparkinfer
