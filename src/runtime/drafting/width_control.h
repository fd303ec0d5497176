// Chooses how many drafts a round verifies, from their chances and from what passes have cost.
#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "runtime/drafting/drafter.h"

namespace sparkinfer {

struct DraftChoice {
    std::array<uint32_t, SI_NARROW_ROWS> drafts{};  // by job
    uint32_t total = 0;
    bool is_trial = false;  // it is not expected to pay, but shows whether the drafter has improved
};

class WidthControl {
public:
    using Seconds = std::chrono::duration<double>;

    // A width is a job's rows in a round. With 0 it adapts. A round has at most `round_rows`.
    explicit WidthControl(uint32_t fixed_width, uint32_t round_rows = SI_RUN_ROWS)
        : fixed_width_(fixed_width),
          round_rows_(round_rows),
          timings_(size_t{round_rows} * round_rows) {}

    [[nodiscard]] bool is_fixed() const { return fixed_width_ != 0; }
    // For the jobs that share a pass.
    [[nodiscard]] DraftChoice choose(std::span<const Outlook> jobs) const;

    void note_plain_step(size_t jobs, Seconds time);
    // `drafted` is less than was chosen if a drafter has yet to catch up.
    void note_round(size_t jobs, const DraftChoice& choice, size_t drafted, size_t accepted,
                    Seconds time);

private:
    // The latest times of one shape of pass.
    struct Timings {
        std::array<double, 3> seconds{};
        uint64_t count = 0, last_step = 0;
    };

    void note_time(size_t jobs, size_t drafts, Seconds time);
    [[nodiscard]] std::optional<double> measured(size_t jobs, size_t drafts) const;
    [[nodiscard]] double estimate(size_t jobs, size_t drafts, double plain) const;
    [[nodiscard]] DraftChoice trial(std::span<const Outlook> jobs) const;

    uint32_t fixed_width_, round_rows_;
    std::vector<Timings> timings_;  // by jobs - 1, and then by drafts
    uint64_t steps_ = 0;
    double debt_ = 0;            // seconds that rounds have lost, and plain steps have yet to earn
    uint32_t lucky_trials_ = 0;  // in a row
};

}  // namespace sparkinfer
