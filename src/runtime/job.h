// What contexts and chats ask of the scheduler: append tokens, then sample more.
#pragma once

#include <cstdint>
#include <exception>
#include <span>

#include "device.h"

namespace sparkinfer {

class Sequence;

// The log-probabilities are the raw logits', and are set only if the job asks for them.
struct SampledToken {
    int32_t id = 0;
    float logprob = 0;
    // Likeliest first, ties to the lower id. Valid during on_token.
    std::span<const int32_t> top_tokens = {};
    std::span<const float> top_logprobs = {};
    uint32_t drafted = 0;      // on a round's first token: the drafts that the round verified
    bool was_drafted = false;  // rightly
};

// Token t is allowed if bit t % 32 of word t / 32 is set. Bits past the vocabulary are ignored.
using TokenMask = std::span<const uint32_t>;

constexpr size_t mask_words(size_t vocabulary_size) {
    return (vocabulary_size + 31) / 32;
}

// Called on the scheduler's thread, so each call must be quick. An exception fails the job.
// Whoever changes the answer of is_cancelled, has_room or is_background must then poke the
// scheduler.
class JobObserver {
public:
    [[nodiscard]] virtual bool is_cancelled() const noexcept = 0;
    // False pauses the job. The tokens of two passes may still arrive.
    [[nodiscard]] virtual bool has_room() const noexcept { return true; }
    // A background job gets only the time that no other job wants.
    [[nodiscard]] virtual bool is_background() const noexcept { return false; }
    // Counts of the job's tokens; `processed` includes `reused`.
    virtual void on_progress(size_t /*reused*/, size_t /*processed*/) {}
    // A steered job is asked once for each token, after on_token has had every earlier one. The
    // mask is empty to allow all, or has mask_words of the model's vocabulary, and must last until
    // on_token or on_finish. If it and the bias allow no token, the job fails.
    virtual TokenMask allowed_tokens() { return {}; }
    // May replace a round's drafts with tokens of its own, once the drafter has done its work.
    // Tests and benchmarks script their drafts with it.
    virtual void revise_drafts(std::span<int32_t> /*drafts*/) {}
    // False ends the job.
    virtual bool on_token(const SampledToken& token) = 0;
    // The last call. Nothing of the job is used after it, except its sequence until the scheduler's
    // next task. A cancelled job fails with SI_CANCELLED.
    virtual void on_finish(std::exception_ptr failure) noexcept = 0;

protected:
    ~JobObserver() = default;
};

constexpr si_sampler kGreedySampler = {.seed = 0,
                                       .temperature = 0,
                                       .top_p = 1,
                                       .min_p = 0,
                                       .repetition_penalty = 1,
                                       .presence_penalty = 0,
                                       .frequency_penalty = 0,
                                       .top_k = 0,
                                       .penalty_window = 0,
                                       .reply_start = 0};

constexpr uint32_t kMostTopLogprobs = SI_MAX_TOP_LOGPROBS;

enum class JobStart : uint8_t {
    kAppend,  // the tokens follow what the sequence holds
    kReuse,   // they replace it, and their common prefix is kept
    kAfresh   // they replace it
};

// The submitter has checked the tokens, and that they and the sampled ones fit the context.
struct Job {
    Sequence* sequence = nullptr;
    JobObserver* observer = nullptr;
    std::span<const int32_t> tokens = {};  // at least one
    JobStart start = JobStart::kAppend;
    // Unless it appends: the leading tokens, short of all, that other chats may share.
    size_t prefix_tokens = 0;
    size_t checkpoint_at = 0;  // with kReuse: a count of tokens, short of all, to return to later
    bool checkpoint_opens_turn = true;  // see StateCheckpoint
    size_t earlier_checkpoint_at = 0;   // a turn before; taken if the job starts far short of it
    size_t logit_rows = 0;              // the last tokens, whose logits go to `logits`
    float* logits = nullptr;
    size_t generate = 0;                  // tokens to sample; not together with logits
    si_sampler sampler = kGreedySampler;  // the scheduler sets its reply_start
    std::span<const float> bias = {};     // from checked_bias
    bool steered = false;                 // by the observer's allowed_tokens
    bool logprobs = false;
    uint32_t top_logprobs = 0;  // with logprobs: at most kMostTopLogprobs
};

}  // namespace sparkinfer
