#include "runtime/drafting/width_control.h"

#include <algorithm>

namespace sparkinfer {
namespace {

// A drafter that is not paying off is still tried now and then, for at most this share of the time.
constexpr double kTrialShare = 0.015;
// An accepted trial earns another at once, up to so many times. That one is cheaper, since the
// drafter has caught up with the tokens.
constexpr uint32_t kMostLuckyTrials = 3;
// A round gives up the queueing ahead of plain steps, so it has to win clearly.
constexpr double kLeastGain = 1.03;
// Timings leave out what it costs to wake a drafter. So while earlier rounds have lost time, the
// gain that a round needs rises with each plain step's worth of that debt.
constexpr double kGainPerStepOwed = 0.03, kMostGain = 1.25;
// A timing is forgotten after so many steps, because costs change with the context's length.
constexpr uint64_t kTimingsLastSteps = 512;
// Until a round has been timed, a draft is taken to cost this share of a plain step.
constexpr double kHopedDraftCost = 0.1;
// Each row of a round has a register for its draft.
static_assert(SI_REGISTERS >= SI_NARROW_ROWS);

// Each count of rows is a graph to record and a cost to learn, so only some are tried.
bool is_worth_trying(size_t rows) {
    return rows <= 4 || rows == 6 || rows % (rows <= 16 ? 4 : 8) == 0;
}

// Hands out drafts one at a time, the likeliest to be accepted first.
class Allotment {
public:
    Allotment(std::span<const Outlook> jobs, uint32_t most_each, uint32_t round_rows)
        : jobs_(jobs),
          most_each_(most_each),
          round_rows_(round_rows),
          tokens_(static_cast<double>(jobs.size())) {
        reach_.fill(1);
    }

    [[nodiscard]] const DraftChoice& choice() const { return choice_; }
    [[nodiscard]] double expected_tokens() const { return tokens_; }
    [[nodiscard]] bool is_complete() const { return !next_job(); }

    bool add_draft() {
        const std::optional<size_t> job = next_job();
        if (!job) return false;
        tokens_ += reach_[*job] = next_reach(*job);
        ++choice_.drafts[*job];
        ++choice_.total;
        return true;
    }

private:
    [[nodiscard]] double next_reach(size_t job) const {
        return reach_[job] * jobs_[job].chances[choice_.drafts[job]];
    }

    [[nodiscard]] std::optional<size_t> next_job() const {
        std::optional<size_t> best;
        if (jobs_.size() + choice_.total >= round_rows_) return best;
        for (size_t job = 0; job < jobs_.size(); ++job) {
            if (choice_.drafts[job] == std::min(jobs_[job].count, most_each_)) continue;
            if (!best || next_reach(job) > next_reach(*best)) best = job;
        }
        return best;
    }

    std::span<const Outlook> jobs_;
    uint32_t most_each_, round_rows_;
    double tokens_;
    std::array<double, SI_NARROW_ROWS> reach_{};  // the chance that all a job's drafts are right
    DraftChoice choice_;
};

}  // namespace

DraftChoice WidthControl::choose(std::span<const Outlook> jobs) const {
    Allotment allotment(jobs, is_fixed() ? fixed_width_ - 1 : kMostDrafts, round_rows_);
    if (is_fixed()) {
        while (allotment.add_draft()) {
        }
        return allotment.choice();
    }
    DraftChoice best;
    const std::optional<double> plain = measured(jobs.size(), 0);
    if (!plain) return best;
    const double gain = std::min(kLeastGain + kGainPerStepOwed * debt_ / *plain, kMostGain);
    double best_rate = gain * allotment.expected_tokens() / *plain;
    while (allotment.add_draft()) {
        const uint32_t drafts = allotment.choice().total;
        if (!is_worth_trying(jobs.size() + drafts) && !allotment.is_complete()) continue;
        const double rate = allotment.expected_tokens() / estimate(jobs.size(), drafts, *plain);
        if (rate <= best_rate) continue;
        best_rate = rate;
        best = allotment.choice();
    }
    return best.total != 0 ? best : trial(jobs);
}

DraftChoice WidthControl::trial(std::span<const Outlook> jobs) const {
    DraftChoice choice{.is_trial = true};
    if (debt_ > 0 && (lucky_trials_ == 0 || lucky_trials_ > kMostLuckyTrials)) return choice;
    for (size_t job = 0; job < jobs.size() && jobs.size() + choice.total < round_rows_; ++job) {
        if (jobs[job].needs_trials && jobs[job].count != 0) choice.total += choice.drafts[job] = 1;
    }
    return choice;
}

// This is the least of the latest times, since a first use, a drafter that catches up or a busy
// host only ever add time.
std::optional<double> WidthControl::measured(size_t jobs, size_t drafts) const {
    const Timings& timings = timings_[(jobs - 1) * round_rows_ + drafts];
    if (timings.count < 2 || steps_ - timings.last_step > kTimingsLastSteps) return std::nullopt;
    return std::ranges::min(std::span(timings.seconds)
                                .first(std::min<uint64_t>(timings.count, timings.seconds.size())));
}

// A width that has no timing is estimated from the timed ones beside it. Its further drafts count
// at half their cost, so that it gets tried, unless earlier rounds have lost time.
double WidthControl::estimate(size_t jobs, size_t drafts, double plain) const {
    size_t below = 0;
    double cost = plain, slope = 2 * kHopedDraftCost * plain;
    for (size_t other = 1; jobs + other <= round_rows_; ++other) {
        const std::optional<double> seconds = measured(jobs, other);
        if (!seconds) continue;
        slope = std::max(*seconds - cost, 0.0) / static_cast<double>(other - below);
        if (other > drafts) break;
        below = other;
        cost = std::max(*seconds, plain);
    }
    return cost + (debt_ > 0 ? slope : slope / 2) * static_cast<double>(drafts - below);
}

void WidthControl::note_time(size_t jobs, size_t drafts, Seconds time) {
    Timings& timings = timings_[(jobs - 1) * round_rows_ + drafts];
    if (++steps_ - timings.last_step > kTimingsLastSteps) timings.count = 0;
    timings.seconds[timings.count++ % timings.seconds.size()] = time.count();
    timings.last_step = steps_;
}

void WidthControl::note_plain_step(size_t jobs, Seconds time) {
    note_time(jobs, 0, time);
    debt_ = std::max(debt_ - kTrialShare * time.count(), 0.0);
    if (debt_ == 0) lucky_trials_ = 0;
}

void WidthControl::note_round(size_t jobs, const DraftChoice& choice, size_t drafted,
                              size_t accepted, Seconds time) {
    if (const std::optional<double> plain = measured(jobs, 0)) {
        const double steps_saved = static_cast<double>(jobs + accepted) / static_cast<double>(jobs);
        debt_ = std::max(debt_ + time.count() - steps_saved * *plain, 0.0);
    }
    lucky_trials_ = choice.is_trial && accepted != 0 ? lucky_trials_ + 1 : 0;
    if (drafted == choice.total) note_time(jobs, drafted, time);
}

}  // namespace sparkinfer
