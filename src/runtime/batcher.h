// Decides what the device does next, and gathers the running jobs' rows into passes.
//
// Decoding jobs and short prompts share narrow passes, and an asynchronous device is kept one such
// pass ahead. A speculative round takes the place of a narrow pass. A long prompt takes wide
// passes, which run an op at a time, so that the two kinds share the device's time evenly.
// Background jobs get no rows while any other job wants time.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <list>
#include <optional>
#include <vector>

#include "runtime/drafting/round.h"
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
    struct Share {
        Jobs::iterator job;
        JobSlice slice;
    };
    struct Pass {
        std::vector<Share> shares;
        std::vector<exec::Row> rows;
        std::vector<exec::Output> outputs;
        std::vector<int32_t> sampled;
        std::vector<float> shared_logits;
        std::array<si_logprobs, SI_NARROW_ROWS> logprobs{};
        float* logits = nullptr;
        exec::PassOptions options{};

        [[nodiscard]] bool only_decodes() const noexcept;
        void clear() noexcept;
        void add(Jobs::iterator job, size_t count) noexcept;
    };

    // How many rows the job would add to a pass of this plan now.
    size_t rows_for(uint32_t plan, RunningJob& job) noexcept;
    Jobs::iterator find_job_for(uint32_t plan) noexcept;
    // False unless all the next narrow pass's jobs decode, and their drafts are worth a round.
    bool plan_round() noexcept;
    bool step_narrow() noexcept;
    bool step_plain() noexcept;
    void begin_wide() noexcept;
    void take_turn() noexcept;
    void advance_wide(bool drain) noexcept;

    float* place_logits(Pass& pass) const;
    bool launch(Pass& pass) noexcept;
    // Gives a queued pass its masks and commits its rows, once earlier passes are collected.
    void settle(Pass& pass) noexcept;
    // False, with the pass's jobs failed, if the backend does.
    template <class Body>
    static bool attempt(const Pass& pass, const Body& body) noexcept;

    exec::Model& model_;
    Clock clock_ = std::chrono::steady_clock::now;
    Jobs jobs_;  // the longest unserved first
    std::array<Pass, 2> narrow_;
    Pass wide_;
    std::optional<Round> round_;      // if there is a drafter
    Pass* in_flight_ = nullptr;       // queued and settled, but not collected
    RunningJob* wide_job_ = nullptr;  // whose wide pass is unfinished
    bool only_foreground_ = false;    // in this step
    // How much more time wide passes have had than narrow ones, while both had work.
    std::chrono::steady_clock::duration wide_lead_{};
};

}  // namespace sparkinfer
