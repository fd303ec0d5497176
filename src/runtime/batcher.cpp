#include "runtime/batcher.h"

#include <algorithm>
#include <utility>

namespace sparkinfer {
namespace {

// A job that wants logits goes alone: it may have more outputs than a pass with masks takes.
bool may_share_wide_pass(const RunningJob& one, const RunningJob& other) {
    return one.is_background() == other.is_background() && !one.wants_logits() &&
           !other.wants_logits();
}

void note_time(WidthControl& widths, const Batch& batch, const DraftChoice& drafts,
               WidthControl::Seconds time) {
    const size_t jobs = batch.slices.size();
    size_t tokens = 0;
    for (const Slice& slice : batch.slices) {
        if (!slice.prompt.empty()) return;
        tokens += std::max(slice.right_rows, 1U);
    }
    batch.is_round ? widths.note_round(jobs, drafts, batch.rows.size() - jobs, tokens - jobs, time)
                   : widths.note_plain_step(jobs, time);
}

}  // namespace

Batcher::Batcher(exec::Model& model, uint32_t round_width)
    : model_(model),
      narrow_{{{model, kNarrowPlan}, {model, kNarrowPlan}}},
      wide_(model, kWidePlan) {
    picks_.reserve(SI_NARROW_ROWS);
    if (round_width != 1) widths_.emplace(round_width, model.batch_rows());
}

bool Batcher::step() noexcept {
    only_foreground_ = std::ranges::any_of(
        jobs_, [](const RunningJob& job) { return !job.is_background() && job.wants_time(); });
    bool worked = true;
    if (wide_is_unfinished_) {
        take_turn();
    } else if (has_rows_for(kWidePlan)) {
        collect();
        wide_is_unfinished_ = launch(wide_, pick(kWidePlan));
    } else {
        wide_lead_ = {};
        worked = step_narrow();
    }
    const size_t finished = jobs_.remove_if([&](RunningJob& job) {
        if (!job.is_over() || (in_flight_ != nullptr && in_flight_->holds(job))) return false;
        job.finish();
        return true;
    });
    // Other jobs may have been waiting for one that has finished.
    return worked || finished != 0;
}

size_t Batcher::rows_for(uint32_t plan, RunningJob& job) noexcept {
    if (wide_is_unfinished_ && wide_.holds(job)) return 0;
    const size_t rows = job.prepare(only_foreground_);
    return plan_for(rows) == plan ? rows : 0;
}

bool Batcher::has_rows_for(uint32_t plan) noexcept {
    return std::ranges::any_of(jobs_, [&](RunningJob& job) { return rows_for(plan, job) != 0; });
}

// A slice is never cut to fit, so that a job's results do not depend on its neighbours.
DraftChoice Batcher::pick(uint32_t plan) noexcept {
    const bool is_wide = plan == kWidePlan;
    size_t room = is_wide ? model_.max_rows() : model_.batch_rows();
    const size_t most_jobs = !is_wide ? room : model_.has_independent_rows() ? SI_RUN_ROWS : 1;
    bool all_decode = true;
    picks_.clear();
    for (auto job = jobs_.begin(); job != jobs_.end(); ++job) {
        const size_t rows = rows_for(plan, *job);
        if (rows == 0 || rows > room || picks_.size() == most_jobs) continue;
        if (is_wide && !picks_.empty() && !may_share_wide_pass(*picks_.front().job, *job)) continue;
        picks_.push_back({job, rows});
        room -= rows;
        all_decode &= job->is_decoding();
    }
    if (!widths_ || !all_decode || picks_.empty()) return {};
    std::array<Outlook, SI_NARROW_ROWS> outlooks;
    // A fixed width holds to the reply's end, so that every round costs the same.
    for (size_t i = 0; i < picks_.size(); ++i)
        outlooks[i] = picks_[i].job->outlook(!widths_->is_fixed());
    return widths_->choose(std::span(outlooks).first(picks_.size()));
}

bool Batcher::launch(Batch& batch, const DraftChoice& drafts) noexcept {
    batch.begin(drafts.total != 0);
    for (size_t i = 0; i < picks_.size(); ++i) {
        picks_[i].job->add_slice(batch, picks_[i].rows, drafts.drafts[i]);
        jobs_.splice(jobs_.end(), jobs_, picks_[i].job);
    }
    return batch.launch();
}

bool Batcher::collect() noexcept {
    if (in_flight_ == nullptr) return false;
    std::exchange(in_flight_, nullptr)->collect();
    return true;
}

bool Batcher::step_narrow() noexcept {
    DraftChoice drafts = pick(kNarrowPlan);
    const bool has_work = !picks_.empty() || in_flight_ != nullptr;
    // Drafts start from the token that the pass in flight gives, which may change the choice.
    if (drafts.total != 0 && collect()) drafts = pick(kNarrowPlan);

    const auto start = clock_();
    const Batch* awaited = in_flight_;
    Batch& batch = narrow_[in_flight_ == narrow_.data() ? 1 : 0];
    const bool is_launched = launch(batch, drafts);
    collect();
    if (!is_launched || !batch.settle()) return has_work;
    if (batch.is_round || !model_.is_asynchronous()) {
        batch.collect();
        awaited = &batch;
    } else {
        in_flight_ = &batch;
    }
    // A step takes as long as the pass that it waits for.
    if (widths_ && awaited != nullptr) note_time(*widths_, *awaited, drafts, clock_() - start);
    return true;
}

// The side that has had less time goes next. Nothing is left running when a side's turn ends, so
// the host's clock measures the device's time.
void Batcher::take_turn() noexcept {
    size_t cancelled = 0, giving_way = 0;
    for (const Slice& slice : wide_.slices) {
        cancelled += slice.job->is_cancelled() ? 1 : 0;
        giving_way += only_foreground_ && slice.job->is_background() ? 1 : 0;
    }
    // A pass that gives way keeps its progress, unless a foreground job needs the wide plan.
    if (cancelled == 0 && giving_way == wide_.slices.size() && !has_rows_for(kWidePlan))
        return static_cast<void>(step_narrow());
    if (cancelled + giving_way != 0) {
        wide_is_unfinished_ = false;
        return wide_.drop();
    }
    const auto start = clock_();
    if (wide_lead_.count() >= 0 ? step_narrow() : collect()) {
        wide_lead_ -= clock_() - start;
    } else if (has_rows_for(kNarrowPlan)) {
        advance_wide(true);
        wide_lead_ += clock_() - start;
    } else {
        advance_wide(false);
        wide_lead_ = {};
    }
}

void Batcher::advance_wide(bool drain) noexcept {
    bool is_queued = false;
    wide_is_unfinished_ = wide_.advance(drain, is_queued) && !is_queued;
    if (!is_queued || !wide_.settle()) return;
    in_flight_ = &wide_;
    // If nobody waits for its results, the rest of the prompt can be queued behind it.
    if (drain || !wide_.outputs.empty() || !model_.is_asynchronous()) collect();
}

void Batcher::finish_wide_pass() noexcept {
    collect();
    while (wide_is_unfinished_) advance_wide(false);
    collect();
}

}  // namespace sparkinfer
