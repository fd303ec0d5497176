// A speculative round of the decoding jobs: their drafts and one pass that verifies them are queued
// together, and the host waits once.
#pragma once

#include <array>
#include <vector>

#include "runtime/drafting/width_control.h"
#include "runtime/running_job.h"

namespace sparkinfer {

// Used by the scheduler's thread alone.
class Round {
public:
    Round(exec::Model& model, uint32_t fixed_width);

    // For the jobs of the next narrow pass, which all decode. False if a plain step is better.
    bool plan(std::span<RunningJob* const> jobs) noexcept;
    // Does what was planned last, with no pass queued since before that.
    void run() noexcept;
    void note_time(WidthControl::Seconds time) noexcept;
    void note_plain_step(size_t jobs, WidthControl::Seconds time) noexcept {
        control_.note_plain_step(jobs, time);
    }

private:
    struct Share {
        RunningJob* job;
        uint32_t first_row = 0, rows = 0, kept = 0;
    };

    void verify();

    exec::Model& model_;
    WidthControl control_;
    DraftChoice choice_;
    std::vector<Share> shares_;
    std::vector<exec::Row> rows_;
    std::vector<exec::Output> outputs_;  // one for each row
    std::array<int32_t, SI_NARROW_ROWS> tokens_{}, sampled_{};
    std::array<si_logprobs, SI_NARROW_ROWS> logprobs_{};
};

}  // namespace sparkinfer
