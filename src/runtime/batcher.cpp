#include "runtime/batcher.h"

#include <algorithm>
#include <utility>

namespace sparkinfer {

bool Batcher::Pass::only_decodes() const noexcept {
    return std::ranges::all_of(shares,
                               [](const Share& share) { return share.slice.prompt.empty(); });
}

void Batcher::Pass::clear() noexcept {
    shares.clear();
    rows.clear();
    outputs.clear();
    options = {};
}

void Batcher::Pass::add(Jobs::iterator job, size_t count) noexcept {
    const size_t output = outputs.size();
    const JobSlice slice = job->take(count, rows, outputs);
    shares.push_back({job, slice});
    if (slice.steered) options.steered |= 1U << output;
    if (slice.logprobs) options.logprobs = logprobs.data();
    options.top_count = std::max(options.top_count, slice.top_logprobs);
}

Batcher::Batcher(exec::Model& model, uint32_t round_width) : model_(model) {
    if (round_width != 1) round_.emplace(model, round_width);
    const auto reserve = [](Pass& pass, size_t rows) {
        pass.shares.reserve(SI_NARROW_ROWS);
        pass.rows.reserve(rows);
        pass.outputs.reserve(rows);
        pass.sampled.resize(rows);
    };
    for (Pass& pass : narrow_) reserve(pass, SI_NARROW_ROWS);
    reserve(wide_, model.max_rows());
}

template <class Body>
bool Batcher::attempt(const Pass& pass, const Body& body) noexcept {
    try {
        body();
        return true;
    } catch (...) {
        for (const Share& share : pass.shares) share.job->lose(std::current_exception());
        return false;
    }
}

bool Batcher::step() noexcept {
    only_foreground_ = std::ranges::any_of(
        jobs_, [](const RunningJob& job) { return !job.is_background() && job.wants_time(); });
    bool worked = true;
    if (wide_job_ != nullptr) {
        take_turn();
    } else if (find_job_for(kWidePlan) != jobs_.end()) {
        begin_wide();
    } else {
        wide_lead_ = {};
        worked = step_narrow();
    }
    // Other jobs may have been waiting for one that has ended.
    return jobs_.remove_if([](RunningJob& job) { return job.try_finish(); }) != 0 || worked;
}

size_t Batcher::rows_for(uint32_t plan, RunningJob& job) noexcept {
    const size_t count = &job != wide_job_ ? job.prepare(only_foreground_) : 0;
    return plan_for(count) == plan ? count : 0;
}

Batcher::Jobs::iterator Batcher::find_job_for(uint32_t plan) noexcept {
    return std::ranges::find_if(jobs_, [&](RunningJob& job) { return rows_for(plan, job) != 0; });
}

bool Batcher::plan_round() noexcept {
    std::array<RunningJob*, SI_NARROW_ROWS> jobs{};
    size_t count = 0;
    for (RunningJob& job : jobs_) {
        if (rows_for(kNarrowPlan, job) == 0) continue;
        if (!job.is_decoding() || count == jobs.size()) return false;
        jobs[count++] = &job;
    }
    return count != 0 && round_->plan(std::span(jobs).first(count));
}

bool Batcher::step_narrow() noexcept {
    if (!round_ || !plan_round()) return step_plain();
    // Drafts start from the token that the pass in flight gives, which may change the plan.
    if (collect() && !plan_round()) {
        step_plain();
        return true;
    }
    const auto start = clock_();
    round_->run();
    round_->note_time(clock_() - start);
    return true;
}

bool Batcher::step_plain() noexcept {
    const auto start = round_ ? clock_() : std::chrono::steady_clock::time_point();
    const bool is_asynchronous = model_.is_asynchronous();
    Pass& next = narrow_[in_flight_ == narrow_.data() ? 1 : 0];
    next.clear();
    for (auto job = jobs_.begin(); job != jobs_.end(); ++job) {
        const size_t count = rows_for(kNarrowPlan, *job);
        if (count != 0 && next.rows.size() + count <= SI_NARROW_ROWS && job->reserve(count))
            next.add(job, count);
    }
    const bool launched = !next.shares.empty() && launch(next);
    // A step takes as long as the pass that it waits for.
    const Pass* awaited = is_asynchronous ? in_flight_ : &next;
    // The earlier pass's tokens decide the masks, and whether the rows just staged are kept.
    const bool collected = collect();
    if (launched) settle(next);
    if (!is_asynchronous) collect();
    if (round_ && launched && awaited != nullptr && awaited->only_decodes()) {
        round_->note_plain_step(awaited->shares.size(), clock_() - start);
    }
    return collected || !next.shares.empty();
}

void Batcher::begin_wide() noexcept {
    collect();
    wide_.clear();
    for (auto job = jobs_.begin(); job != jobs_.end() && wide_.shares.empty(); ++job) {
        if (const size_t count = rows_for(kWidePlan, *job); count != 0 && job->reserve(count))
            wide_.add(job, count);
    }
    wide_.options.in_parts = true;
    if (!wide_.shares.empty() && launch(wide_)) wide_job_ = &*wide_.shares.front().job;
}

// The side that has had less time goes next. Nothing is left running when a side's turn ends, so
// the host's clock measures the device's time.
void Batcher::take_turn() noexcept {
    if (wide_job_->is_cancelled()) return std::exchange(wide_job_, nullptr)->abandon();
    if (only_foreground_ && wide_job_->is_background()) {
        // The paused pass keeps its progress, unless another job needs the wide plan's memory.
        if (find_job_for(kWidePlan) == jobs_.end()) return static_cast<void>(step_narrow());
        return std::exchange(wide_job_, nullptr)->take_back(wide_.shares.front().slice);
    }
    const auto start = clock_();
    if (wide_lead_.count() >= 0 ? step_narrow() : collect()) {
        wide_lead_ -= clock_() - start;
    } else if (find_job_for(kNarrowPlan) != jobs_.end()) {
        advance_wide(true);
        wide_lead_ += clock_() - start;
    } else {
        advance_wide(false);
        wide_lead_ = {};
    }
}

void Batcher::advance_wide(bool drain) noexcept {
    bool is_queued = false;
    const bool succeeded = attempt(wide_, [&] { is_queued = model_.advance(drain); });
    if (succeeded && !is_queued) return;
    wide_job_ = nullptr;
    if (succeeded) settle(wide_);
    collect();
}

void Batcher::finish_wide_pass() noexcept {
    collect();
    while (wide_job_ != nullptr) advance_wide(false);
}

float* Batcher::place_logits(Pass& pass) const {
    if (pass.shares.size() == 1) return pass.shares.front().slice.logits;
    if (std::ranges::none_of(pass.shares, [](const Share& share) { return share.slice.logits; })) {
        return nullptr;
    }
    pass.shared_logits.resize(pass.outputs.size() * model_.vocabulary_size());
    return pass.shared_logits.data();
}

bool Batcher::launch(Pass& pass) noexcept {
    for (const Share& share : pass.shares) jobs_.splice(jobs_.end(), jobs_, share.job);
    return attempt(pass, [&] {
        pass.logits = place_logits(pass);
        model_.run({plan_for(pass.rows.size()), pass.rows, pass.outputs, pass.sampled.data(),
                    pass.logits, pass.options});
    });
}

void Batcher::settle(Pass& pass) noexcept {
    if (pass.options.steered != 0) {
        std::array<const uint32_t*, SI_NARROW_ROWS> masks{};
        size_t output = 0;
        for (const auto& [job, slice] : pass.shares) {
            if (slice.steered) masks[output] = job->allowed_tokens();
            output += slice.output_count;
        }
        if (!attempt(pass, [&] { model_.steer(masks.data()); })) return;
    }
    for (const Share& share : pass.shares) share.job->settle(share.slice);
    in_flight_ = &pass;
}

bool Batcher::collect() noexcept {
    if (in_flight_ == nullptr) return false;
    const Pass& pass = *std::exchange(in_flight_, nullptr);
    if (!attempt(pass, [&] { model_.wait(); })) return true;
    const size_t width = model_.vocabulary_size();
    size_t output = 0;
    for (const auto& [job, slice] : pass.shares) {
        if (slice.logits != nullptr && slice.logits != pass.logits) {
            std::copy_n(pass.logits + output * width, slice.output_count * width, slice.logits);
        }
        job->receive(slice, pass.sampled.data() + output,
                     slice.logprobs ? &pass.logprobs[output] : nullptr);
        output += slice.output_count;
    }
    return true;
}

}  // namespace sparkinfer
