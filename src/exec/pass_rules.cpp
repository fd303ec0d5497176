#include "exec/pass_rules.h"

#include "common/plan_facts.h"

namespace sparkinfer::exec {
namespace {

bool is_steered(const Pass& pass) {
    return std::ranges::any_of(pass.outputs, &Output::is_steered);
}

void require_registers(const Pass& pass, const si_plan& plan) {
    const PassOptions& options = pass.options;
    const bool is_narrow = !is_wide(plan);
    for (uint32_t i = 0; i < pass.rows.size(); ++i) {
        if (pass.rows[i].token <= SI_TOKEN_IN_REGISTER(is_narrow ? SI_REGISTERS : 0)) {
            fail(SI_INVALID_ARGUMENT, "row ", i, " names a register that it cannot read");
        }
    }
    if (options.row_tokens != nullptr && !is_narrow) {
        fail(SI_INVALID_ARGUMENT, "only a narrow pass reports its rows' tokens");
    }
    if (!options.detached) return;
    if (uint64_t{options.first_register} + pass.outputs.size() > SI_REGISTERS) {
        fail(SI_INVALID_ARGUMENT, "a detached pass has only ", SI_REGISTERS, " registers");
    }
    if (pass.logits != nullptr || options.in_parts || is_steered(pass) ||
        options.logprobs != nullptr || options.row_tokens != nullptr) {
        fail(SI_INVALID_ARGUMENT, "a detached pass has no other option and no results");
    }
}

void require_outputs(const Pass& pass, const si_plan& plan) {
    for (uint32_t i = 0; i < pass.outputs.size(); ++i) {
        const uint32_t row = pass.outputs[i].row;
        if (row >= pass.rows.size() || (i > 0 && row <= pass.outputs[i - 1].row)) {
            fail(SI_INVALID_ARGUMENT, "a pass's outputs must name its rows in ascending order");
        }
    }
    require_registers(pass, plan);
    const PassOptions& options = pass.options;
    if (options.in_parts && !is_wide(plan)) {
        fail(SI_INVALID_ARGUMENT, "only a wide pass runs in parts");
    }
    if (!is_steered(pass) && options.logprobs == nullptr) return;
    if (sample_op(plan) == nullptr || pass.outputs.empty() ||
        pass.outputs.size() > head_rows(plan)) {
        fail(SI_INVALID_ARGUMENT, "masks and log-probabilities need a pass that samples 1 to ",
             head_rows(plan), " outputs");
    }
    if (options.top_count > SI_MAX_TOP_LOGPROBS) {
        fail(SI_INVALID_ARGUMENT, "a pass ranks at most ", SI_MAX_TOP_LOGPROBS, " tokens");
    }
}

}  // namespace

std::vector<std::span<const Row>> checked_runs(const Pass& pass, const si_plan& plan) {
    if (pass.rows.empty() || pass.rows.size() > plan.max_rows) {
        fail(SI_INVALID_ARGUMENT, "a pass takes 1 to ", plan.max_rows, " rows, not ",
             pass.rows.size());
    }
    require_outputs(pass, plan);
    std::vector<std::span<const Row>> runs;
    for (std::span rest = pass.rows; !rest.empty();) {
        const Row& first = rest[0];
        size_t count = 1;
        while (count < rest.size() && rest[count].sequence == first.sequence &&
               rest[count].position == first.position + count) {
            ++count;
        }
        if (std::ranges::any_of(runs,
                                [&](auto run) { return run[0].sequence == first.sequence; })) {
            fail(SI_INVALID_ARGUMENT, "a sequence's rows must be adjacent, and count up");
        }
        if (!is_wide(plan) && count > SI_RUN_ROWS) {
            fail(SI_INVALID_ARGUMENT, "a narrow pass takes up to ", SI_RUN_ROWS,
                 " rows of a sequence");
        }
        runs.push_back(rest.first(count));
        rest = rest.subspan(count);
    }
    return runs;
}

}  // namespace sparkinfer::exec
