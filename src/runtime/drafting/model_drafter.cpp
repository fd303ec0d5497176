#include "runtime/drafting/model_drafter.h"

#include <algorithm>

namespace sparkinfer {

void ModelDrafter::begin_job(const Job& job, uint32_t length) {
    CompanionDrafter::begin_job(job, length);
    job_start_ = length;
    prefix_end_ = job.prefix_tokens;
    checkpoint_at_ =
        job.start == JobStart::kReuse && model().needs_checkpoints() ? job.checkpoint_at : 0;
    prompt_end_ = job.tokens.size() + (job.start == JobStart::kAppend ? length : 0);
    opens_turn_ = job.checkpoint_opens_turn;
}

// Rows beyond the tokens held drafts that were wrong.
void ModelDrafter::follow(std::span<const int32_t> tokens, PassRows /*rows*/) {
    state().go_back(tokens.size());
}

// About one wide pass a round, so that a long prompt holds up neither other jobs nor a cancel.
bool ModelDrafter::catch_up(std::span<const int32_t> tokens) {
    const size_t enough = end() + std::max<size_t>(model().max_rows(), size_t{4} * SI_RUN_ROWS);
    for (;;) {
        if (checkpoint_at_ != 0 && end() == checkpoint_at_) state().checkpoint(opens_turn_);
        if (end() >= prompt_end_ && tokens.size() - end() <= SI_RUN_ROWS) return true;
        if (end() >= enough) return false;
        size_t stop = std::min<size_t>(tokens.size() - 1, end() + model().max_rows());
        for (const size_t cut : {job_start_, prefix_end_, checkpoint_at_, prompt_end_}) {
            if (cut > end()) stop = std::min(stop, cut);
        }
        append(plan_for(stop - end()), tokens.first(stop).subspan(end()));
    }
}

size_t ModelDrafter::draft(std::span<const int32_t> tokens, uint32_t first_register,
                           std::span<int32_t> drafts) {
    if (!catch_up(tokens)) return 0;
    name_registers(first_register, drafts);
    append(kNarrowPlan, tokens.subspan(end()), 1, first_register);
    for (uint32_t i = 1; i < drafts.size(); ++i) {
        if (model().has_recurrence()) {
            // Its state could not shed a wrong draft, so each pass has them all and keeps none.
            run(kNarrowPlan, drafts.first(i), 1, first_register + i);
            state().commit(0);
        } else {
            append(kNarrowPlan, drafts.subspan(i - 1, 1), 1, first_register + i);
        }
    }
    return drafts.size();
}

}  // namespace sparkinfer
