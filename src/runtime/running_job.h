// One job's way through its passes: which rows come next, and what becomes of their results.
#pragma once

#include <exception>
#include <span>
#include <vector>

#include "runtime/job.h"
#include "runtime/prefix_cache.h"

namespace sparkinfer {

// A job's share of one pass.
struct JobSlice {
    std::span<const int32_t> prompt;  // empty for a decode step
    PassRows rows;
    size_t output_count = 0;
    float* logits = nullptr;  // where its outputs' logits belong
    // What its one output needs, if that gives a token.
    bool steered = false, logprobs = false;
    uint32_t top_logprobs = 0;
};

// Each slice is taken, then steered if it asks, then settled, then received. The next may be taken
// before that, but is steered and settled after.
class RunningJob {
public:
    RunningJob(const Job& job, exec::Model& model, PrefixCache& prefixes);

    // How many rows the job would add to a pass now. It depends on the job alone, so that its
    // results do not depend on other jobs. Zero if it is waiting or over, or if it is in the
    // background and `only_foreground` is set.
    size_t prepare(bool only_foreground) noexcept;
    // Finds the memory for those rows, or else ends the job.
    bool reserve(size_t count) noexcept;
    // Adds the `count` rows that were reserved, within the vectors' capacity.
    JobSlice take(size_t count, std::vector<exec::Row>& rows,
                  std::vector<exec::Output>& outputs) noexcept;
    // The mask for a steered slice, or null to allow every token.
    const uint32_t* allowed_tokens() noexcept;
    // Commits the slice's staged rows, or aborts them if the job has ended meanwhile.
    void settle(const JobSlice& slice) noexcept;
    void receive(const JobSlice& slice, const int32_t* sampled,
                 const si_logprobs* logprobs) noexcept;
    // Takes the place of settle and receive for the slice of a cancelled job's unfinished pass.
    void abandon() noexcept;
    // The same for a job that goes on, and will take those rows again.
    void take_back(const JobSlice& slice) noexcept;
    [[nodiscard]] bool is_background() const noexcept { return job_.observer->is_background(); }
    [[nodiscard]] bool wants_time() const noexcept;
    [[nodiscard]] bool is_cancelled() const noexcept { return job_.observer->is_cancelled(); }
    // Takes the place of receive for a slice whose pass failed.
    void lose(const std::exception_ptr& failure) noexcept;

    [[nodiscard]] bool is_decoding() const noexcept { return taken_ == job_.tokens.size(); }
    // Of a decoding job. If `is_thrifty` it has no drafts beyond the tokens that are still wanted.
    Outlook outlook(bool is_thrifty) noexcept;
    // A round is taken with no slice in flight, then received, then settled. This queues up to
    // `count` drafts and adds their rows after the anchor's, each an output; or none, if it fails.
    void take_round(size_t count, std::vector<exec::Row>& rows,
                    std::vector<exec::Output>& outputs) noexcept;
    void ask_for_logprobs(si_logprobs* results, exec::PassOptions& options) const noexcept;
    // Delivers results from `first_row` on, as long as the job's rows had the right `tokens`.
    // Returns how many.
    uint32_t receive_round(std::span<const int32_t> tokens, uint32_t first_row,
                           std::span<const int32_t> sampled,
                           std::span<const si_logprobs> logprobs) noexcept;
    void settle_round(std::span<const int32_t> kept, uint32_t first_row) noexcept;

    // Tells the observer, if the job is over and no pass still refers to it.
    bool try_finish() noexcept;

private:
    enum class Phase : uint8_t { kNew, kSeekingPrefix, kMakingPrefix, kRunning };

    void rewind();
    void seek_prefix();
    void start(Phase phase);
    // Does what is due at this place in the prompt. False if earlier passes must end first.
    bool pause_at_cut() noexcept;
    void cancel() noexcept;
    void deliver(SampledToken token, const si_logprobs* logprobs);
    [[nodiscard]] bool is_complete() const;
    void stop(const std::exception_ptr& failure) noexcept;
    // An exception from these stops the job. After one from the backend the sequence is emptied.
    template <class Body>
    void attempt(const Body& body) noexcept;
    template <class Body>
    void attempt_on_device(const Body& body) noexcept;

    Job job_;
    exec::Model& model_;
    PrefixCache& prefixes_;
    size_t reused_ = 0;
    size_t taken_ = 0, processed_ = 0;     // of the job's tokens
    size_t requested_ = 0, received_ = 0;  // of the tokens to generate
    size_t next_checkpoint_ = 0;           // a count of the job's tokens, or 0 for none
    int32_t last_token_ = 0;
    uint32_t slices_in_flight_ = 0;
    Phase phase_ = Phase::kNew;
    const Job* awaited_maker_ = nullptr;
    bool stopped_ = false;
    bool sequence_damaged_ = false;
    std::exception_ptr failure_;
};

}  // namespace sparkinfer
