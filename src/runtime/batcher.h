// Decides what the device does next, and which jobs share each pass.
//
// Decoding jobs and short prompts share narrow passes. When all of a pass's jobs decode, they may
// add drafts to it. Otherwise an asynchronous device is kept one pass ahead. A long prompt takes
// wide passes, which run an op at a time, so that the two kinds share the device's time evenly.
// Background jobs get no rows while any other job wants time.
#pragma once

#include <chrono>
#include <functional>
#include <list>

#include "runtime/drafting/width_control.h"
#include "runtime/running_job.h"

namespace sparkinfer {

// Used by the scheduler's thread alone.
class Batcher {
public:
    using Jobs = std::list<RunningJob>;
    using Clock = std::function<std::chrono::steady_clock::time_point()>;

    Batcher(exec::Model& model, uint32_t round_width);

    void set_clock(Clock clock) { clock_ = std::move(clock); }
    void admit(Jobs& arrivals) noexcept { jobs_.splice(jobs_.end(), arrivals); }
    // Queues a narrow pass and collects one, or does a part of the wide pass. False if there was
    // nothing to do.
    bool step() noexcept;
    // Collects the pass that the device is working on, if any. False if there was none.
    bool collect() noexcept;
    void finish_wide_pass() noexcept;

private:
    struct Pick {
        Jobs::iterator job;
        size_t rows;
    };

    // How many rows the job would add to a pass of this plan now.
    size_t rows_for(uint32_t plan, RunningJob& job) noexcept;
    bool has_rows_for(uint32_t plan) noexcept;
    // Lists the jobs of the next pass in picks_, and chooses their drafts.
    DraftChoice pick(uint32_t plan) noexcept;
    bool launch(Batch& batch, const DraftChoice& drafts) noexcept;

    bool step_narrow() noexcept;
    void take_turn() noexcept;
    void advance_wide(bool drain) noexcept;

    exec::Model& model_;
    Clock clock_ = std::chrono::steady_clock::now;
    Jobs jobs_;  // the longest unserved first
    std::vector<Pick> picks_;
    std::optional<WidthControl> widths_;  // if there is a drafter
    std::array<Batch, 2> narrow_;
    Batch wide_;
    Batch* in_flight_ = nullptr;  // settled, but not collected
    bool wide_is_unfinished_ = false;
    bool only_foreground_ = false;  // in this step
    // How much more time wide passes have had than narrow ones, while both had work.
    std::chrono::steady_clock::duration wide_lead_{};
};

}  // namespace sparkinfer
