// What every backend requires of a pass's rows, outputs and options.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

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

inline bool is_steered(const si_pass& pass, uint32_t output) {
    return output < SI_NARROW_ROWS && (pass.options.steered >> output & 1) != 0;
}

inline bool is_borrowed(const si_model_desc& desc, uint32_t weight) {
    return desc.companion.lenders != nullptr && desc.companion.lenders[weight] != SI_NONE;
}

// The index of the target's weight that a borrowed one is the first rows of.
inline uint32_t checked_lender(const si_model_desc& desc, uint32_t weight,
                               const si_model_desc& target) {
    const auto index = static_cast<uint32_t>(desc.companion.lenders[weight]);
    const si_weight& own = desc.weights[weight];
    const si_weight* lender = index < target.weight_count ? &target.weights[index] : nullptr;
    if (lender == nullptr || lender->role != own.role || lender->type != own.type ||
        lender->columns != own.columns || lender->rows < own.rows || lender->slabs != 1) {
        fail(SI_INVALID_ARGUMENT, own.name, " does not fit the weight that it borrows");
    }
    return index;
}

// The width of zeros is 0.
inline void require_copy_widths(size_t from, size_t to) {
    if (to == 0 || (from != 0 && from != to)) {
        fail(SI_INVALID_ARGUMENT, "cannot copy rows of ", from, " values to rows of ", to);
    }
}

inline void require_registers(const si_pass& pass, const si_plan& plan) {
    const si_pass_options& options = pass.options;
    const bool is_narrow = !is_wide(plan);
    for (uint32_t i = 0; i < pass.row_count; ++i) {
        if (pass.rows[i].token <= SI_TOKEN_IN_REGISTER(is_narrow ? SI_REGISTERS : 0)) {
            fail(SI_INVALID_ARGUMENT, "row ", i, " names a register that it cannot read");
        }
    }
    if (options.row_tokens != nullptr && !is_narrow) {
        fail(SI_INVALID_ARGUMENT, "only a narrow pass reports its rows' tokens");
    }
    if (options.detached == 0) return;
    if (uint64_t{options.first_register} + pass.output_count > SI_REGISTERS) {
        fail(SI_INVALID_ARGUMENT, "a detached pass has only ", SI_REGISTERS, " registers");
    }
    if (pass.logits != nullptr || options.in_parts != 0 || options.steered != 0 ||
        options.logprobs != nullptr || options.row_tokens != nullptr) {
        fail(SI_INVALID_ARGUMENT, "a detached pass has no other option and no results");
    }
}

inline void require_outputs(const si_pass& pass, const si_plan& plan) {
    for (uint32_t i = 0; i < pass.output_count; ++i) {
        const uint32_t row = pass.outputs[i].row;
        if (row >= pass.row_count || (i > 0 && row <= pass.outputs[i - 1].row)) {
            fail(SI_INVALID_ARGUMENT, "a pass's outputs must name its rows in ascending order");
        }
    }
    require_registers(pass, plan);
    const si_pass_options& options = pass.options;
    if (options.in_parts != 0 && !is_wide(plan)) {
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

// Checks a pass, and gives each sequence's rows.
inline std::vector<std::span<const si_row>> checked_runs(const si_pass& pass, const si_plan& plan) {
    if (pass.row_count == 0 || pass.row_count > plan.max_rows) {
        fail(SI_INVALID_ARGUMENT, "a pass takes 1 to ", plan.max_rows, " rows, not ",
             pass.row_count);
    }
    require_outputs(pass, plan);
    std::vector<std::span<const si_row>> runs;
    for (std::span rest(pass.rows, pass.row_count); !rest.empty();) {
        const si_row& first = rest[0];
        size_t count = 1;
        while (count < rest.size() && rest[count].sequence == first.sequence &&
               rest[count].position == first.position + count) {
            ++count;
        }
        if (std::ranges::any_of(runs,
                                [&](auto run) { return run[0].sequence == first.sequence; })) {
            fail(SI_INVALID_ARGUMENT, "a sequence's rows must be adjacent, and count up");
        }
        runs.push_back(rest.first(count));
        rest = rest.subspan(count);
    }
    if (is_wide(plan) && runs.size() > 1) {
        fail(SI_INVALID_ARGUMENT, "a wide pass takes the rows of one sequence");
    }
    return runs;
}

}  // namespace sparkinfer
