#include "runtime/drafting/round.h"

#include <algorithm>

namespace sparkinfer {

Round::Round(exec::Model& model, uint32_t fixed_width) : model_(model), control_(fixed_width) {
    shares_.reserve(SI_NARROW_ROWS);
    rows_.reserve(SI_NARROW_ROWS);
    outputs_.reserve(SI_NARROW_ROWS);
}

bool Round::plan(std::span<RunningJob* const> jobs) noexcept {
    std::array<Outlook, SI_NARROW_ROWS> outlooks;
    shares_.clear();
    for (RunningJob* job : jobs) {
        // A fixed width holds to the reply's end, so that every round costs the same.
        outlooks[shares_.size()] = job->outlook(!control_.is_fixed());
        shares_.push_back({job});
    }
    choice_ = control_.choose(std::span(outlooks).first(jobs.size()));
    return choice_.total != 0;
}

void Round::verify() {
    exec::Pass pass{kNarrowPlan,     rows_,   outputs_,
                    sampled_.data(), nullptr, {.row_tokens = tokens_.data()}};
    for (const Share& share : shares_) share.job->ask_for_logprobs(logprobs_.data(), pass.options);
    model_.run(pass);
    model_.wait();
}

void Round::run() noexcept {
    rows_.clear();
    outputs_.clear();
    for (size_t i = 0; i < shares_.size(); ++i) {
        Share& share = shares_[i];
        share.first_row = static_cast<uint32_t>(rows_.size());
        share.job->take_round(choice_.drafts[i], rows_, outputs_);
        share.rows = static_cast<uint32_t>(rows_.size()) - share.first_row;
    }
    std::erase_if(shares_, [](const Share& share) { return share.rows == 0; });
    if (shares_.empty()) return;
    try {
        verify();
    } catch (...) {
        for (const Share& share : shares_) share.job->lose(std::current_exception());
        return shares_.clear();
    }
    // A mask has its row sampled again, which no commit may come before.
    for (Share& share : shares_) {
        share.kept =
            share.job->receive_round(std::span(tokens_).subspan(share.first_row, share.rows),
                                     share.first_row, sampled_, logprobs_);
    }
    for (const Share& share : shares_) {
        share.job->settle_round(std::span(tokens_).subspan(share.first_row, share.kept),
                                share.first_row);
    }
}

void Round::note_time(WidthControl::Seconds time) noexcept {
    if (shares_.empty()) return;
    size_t accepted = 0;
    for (const Share& share : shares_) accepted += share.kept - 1;
    control_.note_round(shares_.size(), choice_, rows_.size() - shares_.size(), accepted, time);
}

}  // namespace sparkinfer
