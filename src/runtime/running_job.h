// One job's way through its passes: which rows come next, and what becomes of their results.
//
// The job adds a slice to a batch, and later commits and receives it, in the order that batch.h
// gives. A plain decode step is a slice with no drafts. No call throws: a failure ends the job, and
// its observer hears of it when the job finishes.
#pragma once

#include <exception>

#include "runtime/batch.h"
#include "runtime/prompt_feed.h"

namespace sparkinfer {

class RunningJob {
public:
    RunningJob(const Job& job, exec::Model& model, PrefixCache& prefixes);
    RunningJob(const RunningJob&) = delete;
    RunningJob& operator=(const RunningJob&) = delete;

    [[nodiscard]] bool is_background() const noexcept { return job_.observer->is_background(); }
    [[nodiscard]] bool is_cancelled() const noexcept { return job_.observer->is_cancelled(); }
    [[nodiscard]] bool is_decoding() const noexcept { return prompt_.taken == job_.tokens.size(); }
    [[nodiscard]] bool is_over() const noexcept;
    [[nodiscard]] bool wants_logits() const noexcept { return job_.logit_rows != 0; }
    [[nodiscard]] bool wants_time() const noexcept {
        return !is_over() && job_.observer->has_room();
    }

    // How many rows the job would add to a pass now, without drafts. Zero if it is waiting or over,
    // or if it is in the background and `only_foreground` is set.
    size_t prepare(bool only_foreground) noexcept;
    // The drafts that a decoding job could add. If `is_thrifty`, none go beyond the reply's limit.
    Outlook outlook(bool is_thrifty) noexcept;
    // Adds the prepared rows and up to so many drafts, or else ends the job. Drafts need every
    // earlier slice to be received.
    void add_slice(Batch& batch, size_t rows, size_t drafts) noexcept;
    // The mask for the next token, or null to allow every token.
    const uint32_t* allowed_tokens() noexcept;
    void commit(const Batch& batch, const Slice& slice) noexcept;
    void receive(const Batch& batch, Slice& slice) noexcept;
    // These take the place of commit and receive, for a pass that was dropped or has failed.
    void take_back(const Slice& slice) noexcept;
    void lose(const std::exception_ptr& failure) noexcept;
    // Tells the observer, once the job is over and no batch holds it.
    void finish() noexcept;

private:
    void begin();
    // The token that was sampled last, unless a queued pass is still sampling it.
    [[nodiscard]] std::optional<int32_t> anchor() const noexcept;
    bool reserve(size_t rows) noexcept;
    void deliver(SampledToken token, const si_logprobs& logprobs);
    void stop(const std::exception_ptr& failure) noexcept;
    // An exception from these stops the job. After one from the device the sequence is emptied.
    template <class Body>
    void attempt(const Body& body) noexcept;
    template <class Body>
    void attempt_on_device(const Body& body) noexcept;

    Job job_;
    exec::Model& model_;
    PromptFeed prompt_;
    size_t requested_ = 0, received_ = 0;  // of the tokens to generate
    int32_t last_token_ = 0;
    bool has_begun_ = false, stopped_ = false, sequence_damaged_ = false;
    std::exception_ptr failure_;
};

}  // namespace sparkinfer
