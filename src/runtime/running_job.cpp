#include "runtime/running_job.h"

#include <algorithm>

namespace sparkinfer {
namespace {

size_t first_checkpoint(const Job& job, size_t reused) {
    if (job.checkpoint_at < reused) return 0;
    const size_t earlier = job.earlier_checkpoint_at;
    const bool gains = earlier >= reused + kLeastCheckpointGain && earlier < job.checkpoint_at;
    return gains ? earlier : job.checkpoint_at;
}

}  // namespace

RunningJob::RunningJob(const Job& job, exec::Model& model, PrefixCache& prefixes)
    : job_(job), model_(model), prefixes_(prefixes) {
    if (job_.sampler.top_k >= model.vocabulary_size()) job_.sampler.top_k = 0;
    const size_t kept = job.start == JobStart::kAppend ? job.sequence->length() : 0;
    job_.sampler.reply_start = static_cast<uint32_t>(kept + job.tokens.size());
    job_.top_logprobs = std::min({job.top_logprobs, kMostTopLogprobs, model.vocabulary_size()});
}

template <class Body>
void RunningJob::attempt(const Body& body) noexcept {
    try {
        body();
    } catch (...) {
        stop(std::current_exception());
    }
}

template <class Body>
void RunningJob::attempt_on_device(const Body& body) noexcept {
    try {
        body();
    } catch (...) {
        sequence_damaged_ = true;
        stop(std::current_exception());
    }
}

void RunningJob::stop(const std::exception_ptr& failure) noexcept {
    stopped_ = true;
    if (!failure_) failure_ = failure;
}

void RunningJob::cancel() noexcept {
    attempt([] { fail(SI_CANCELLED, "cancelled"); });
}

// What the sequence keeps never depends on what other chats have left to share, and so neither do
// the reply's bits. A little of the prefix is given up for the chance to share it, but most of it
// is not.
void RunningJob::rewind() {
    if (job_.start == JobStart::kAfresh) job_.sequence->clear();
    if (job_.start != JobStart::kReuse) return start(Phase::kRunning);
    job_.sequence->keep_prefix_of(job_.tokens);
    if (job_.sequence->length() >= job_.prefix_tokens / 2) return start(Phase::kRunning);
    job_.sequence->clear();
    phase_ = Phase::kSeekingPrefix;
}

void RunningJob::seek_prefix() {
    if (std::shared_ptr<Sequence> shared = prefixes_.find(job_)) {
        job_.sequence->share(*shared);
        shared.reset();  // or else giving up the prefix would free nothing
        return start(Phase::kRunning);
    }
    awaited_maker_ = prefixes_.maker_for(job_, awaited_maker_);
    if (awaited_maker_ != nullptr) return;
    prefixes_.add_maker(job_);
    start(Phase::kMakingPrefix);
}

void RunningJob::start(Phase phase) {
    phase_ = phase;
    if (job_.start == JobStart::kReuse) {
        reused_ = taken_ = processed_ = job_.sequence->length();
        if (model_.needs_checkpoints())
            next_checkpoint_ = first_checkpoint(job_, std::max(reused_, job_.prefix_tokens));
        if (next_checkpoint_ != 0) {
            job_.sequence->expect_checkpoints(next_checkpoint_ == job_.checkpoint_at ? 1 : 2);
        }
    }
    try {
        job_.sequence->begin_job(job_);
    } catch (const Error& refusal) {
        // A lack of memory here leaves the sequence as good as before.
        if (refusal.status() != SI_OUT_OF_MEMORY) throw;
        return stop(std::current_exception());
    }
    job_.observer->on_progress(reused_, processed_);
}

bool RunningJob::pause_at_cut() noexcept {
    const bool ends_prefix = phase_ == Phase::kMakingPrefix && taken_ == job_.prefix_tokens;
    const bool takes_checkpoint = next_checkpoint_ != 0 && taken_ == next_checkpoint_;
    if (!ends_prefix && !takes_checkpoint) return true;
    if (slices_in_flight_ > 0) return false;
    attempt_on_device([&] {
        if (ends_prefix) {
            phase_ = Phase::kRunning;
            prefixes_.remove_maker(job_);
            prefixes_.keep(job_);
        }
        if (!takes_checkpoint) return;
        const bool is_earlier = taken_ < job_.checkpoint_at;
        next_checkpoint_ = is_earlier ? job_.checkpoint_at : 0;
        job_.sequence->checkpoint(is_earlier || job_.checkpoint_opens_turn);
    });
    return !stopped_;
}

bool RunningJob::wants_time() const noexcept {
    return !stopped_ && !is_complete() && job_.observer->has_room();
}

size_t RunningJob::prepare(bool only_foreground) noexcept {
    if (stopped_ || is_complete()) return 0;
    if (is_cancelled()) {
        cancel();
        return 0;
    }
    if (only_foreground && is_background()) return 0;
    attempt_on_device([&] {
        if (phase_ == Phase::kNew) rewind();
        if (phase_ == Phase::kSeekingPrefix) seek_prefix();
    });
    if (stopped_ || phase_ == Phase::kSeekingPrefix || !pause_at_cut() ||
        !job_.observer->has_room())
        return 0;

    if (is_decoding()) return requested_ < job_.generate ? 1 : 0;
    size_t end = next_checkpoint_ != 0 ? next_checkpoint_ : job_.tokens.size();
    if (taken_ < job_.prefix_tokens) end = job_.prefix_tokens;
    return std::min<size_t>(end - taken_, model_.max_rows());
}

// A chat can compute its state again from its messages, so it gives that up at once to let the
// others go on. A context keeps its tokens.
bool RunningJob::reserve(size_t count) noexcept {
    attempt([&] { job_.sequence->reserve(count); });
    if (!stopped_) return true;
    job_.start != JobStart::kAppend ? job_.sequence->discard()
                                    : attempt_on_device([&] { job_.sequence->rest(); });
    return false;
}

JobSlice RunningJob::take(size_t count, std::vector<exec::Row>& rows,
                          std::vector<exec::Output>& outputs) noexcept {
    JobSlice slice;
    slice.rows = {plan_for(count), static_cast<uint32_t>(rows.size())};
    uint32_t position = job_.sequence->length();
    const auto add_row = [&](int32_t token, bool is_output) {
        if (is_output) {
            outputs.push_back({static_cast<uint32_t>(rows.size()), job_.sampler});
            ++slice.output_count;
        }
        rows.push_back({job_.sequence->handle(), position++, token});
    };

    if (is_decoding()) {
        add_row(received_ == requested_ ? last_token_ : SI_TOKEN_SAMPLED, true);
    } else {
        const size_t first_output = job_.tokens.size() - (job_.generate > 0 ? 1 : job_.logit_rows);
        slice.prompt = job_.tokens.subspan(taken_, count);
        if (job_.logit_rows > 0 && taken_ + count > first_output) {
            const size_t rows_before = std::max(taken_, first_output) - first_output;
            slice.logits = job_.logits + rows_before * model_.vocabulary_size();
        }
        for (const int32_t token : slice.prompt) add_row(token, taken_++ >= first_output);
    }
    if (job_.generate > 0 && slice.output_count > 0) {
        ++requested_;
        slice.steered = job_.steered;
        slice.logprobs = job_.logprobs;
        slice.top_logprobs = job_.logprobs ? job_.top_logprobs : 0;
    }
    ++slices_in_flight_;
    return slice;
}

const uint32_t* RunningJob::allowed_tokens() noexcept {
    const uint32_t* words = nullptr;
    if (stopped_) return words;
    attempt([&] {
        const TokenMask mask = job_.observer->allowed_tokens();
        if (mask.empty()) return;
        if (mask.size() != mask_words(model_.vocabulary_size())) {
            fail(SI_INTERNAL, "a mask of ", mask.size(), " words does not fit a vocabulary of ",
                 model_.vocabulary_size());
        }
        words = mask.data();
    });
    return words;
}

void RunningJob::settle(const JobSlice& slice) noexcept {
    std::span<const int32_t> kept;
    if (!stopped_) kept = slice.prompt.empty() ? std::span(&last_token_, 1) : slice.prompt;
    attempt_on_device([&] { job_.sequence->commit(kept, slice.rows); });
}

void RunningJob::deliver(SampledToken token, const si_logprobs* logprobs) {
    require_finite(token.id);
    if (token.id == SI_TOKEN_NONE_ALLOWED) {
        fail(SI_INVALID_ARGUMENT,
             "no token is allowed: the logit bias bans every one that the reply's constraint "
             "leaves");
    }
    if (job_.logprobs) {
        token.logprob = logprobs->sampled;
        token.top_tokens = std::span(logprobs->top_tokens, job_.top_logprobs);
        token.top_logprobs = std::span(logprobs->top_values, job_.top_logprobs);
    }
    last_token_ = token.id;
    ++received_;
    stopped_ = !job_.observer->on_token(token);
}

void RunningJob::receive(const JobSlice& slice, const int32_t* sampled,
                         const si_logprobs* logprobs) noexcept {
    --slices_in_flight_;
    if (stopped_) return;
    attempt([&] {
        std::for_each_n(sampled, slice.output_count, require_finite);
        if (!slice.prompt.empty()) {
            processed_ += slice.prompt.size();
            job_.observer->on_progress(reused_, processed_);
        }
        if (job_.generate > 0 && slice.output_count > 0) deliver({.id = *sampled}, logprobs);
    });
}

Outlook RunningJob::outlook(bool is_thrifty) noexcept {
    Outlook outlook;
    attempt([&] {
        outlook = job_.sequence->outlook(received_ == requested_ ? std::optional(last_token_)
                                                                 : std::nullopt);
    });
    size_t room = model_.capacity() - job_.sequence->length();
    if (is_thrifty) room = std::min(room, job_.generate - requested_);
    outlook.count = static_cast<uint32_t>(std::min<size_t>(outlook.count, room - 1));
    return outlook;
}

void RunningJob::take_round(size_t count, std::vector<exec::Row>& rows,
                            std::vector<exec::Output>& outputs) noexcept {
    if (stopped_) return;
    // The reply goes on without drafts if only they lack the memory.
    attempt_on_device([&] {
        if (!finds_room([&] { job_.sequence->reserve(count + 1); })) count = 0;
    });
    if (stopped_ || !reserve(count + 1)) return;
    std::array<int32_t, SI_NARROW_ROWS> tokens = {last_token_};
    std::span<int32_t> drafts = std::span(tokens).subspan(1, count);
    if (count != 0) {
        const auto first_register = static_cast<uint32_t>(rows.size());
        attempt_on_device([&] {
            drafts = drafts.first(job_.sequence->draft(last_token_, first_register, drafts));
            job_.observer->revise_drafts(drafts);
        });
    }
    if (stopped_) return;
    for (uint32_t i = 0; i <= drafts.size(); ++i) {
        outputs.push_back({static_cast<uint32_t>(rows.size()), job_.sampler});
        rows.push_back({job_.sequence->handle(), job_.sequence->length() + i, tokens[i]});
    }
    ++slices_in_flight_;
}

void RunningJob::ask_for_logprobs(si_logprobs* results, exec::PassOptions& options) const noexcept {
    if (!job_.logprobs) return;
    options.logprobs = results;
    options.top_count = std::max(options.top_count, job_.top_logprobs);
}

// A mask depends on the tokens before it, so a steered row is sampled again once they are known.
uint32_t RunningJob::receive_round(std::span<const int32_t> tokens, uint32_t first_row,
                                   std::span<const int32_t> sampled,
                                   std::span<const si_logprobs> logprobs) noexcept {
    const auto drafts = static_cast<uint32_t>(tokens.size() - 1);
    for (uint32_t i = 0;; ++i) {
        const uint32_t row = first_row + i;
        if (const uint32_t* mask = job_.steered ? allowed_tokens() : nullptr) {
            attempt_on_device([&] { model_.resample(row, mask); });
        }
        if (stopped_) return i + 1;
        const bool accepted = i < drafts && sampled[row] == tokens[i + 1];
        if (i < drafts) job_.sequence->drafter().note_verdict(i, accepted);
        ++requested_;
        attempt([&] {
            deliver({.id = sampled[row], .drafted = i == 0 ? drafts : 0, .was_drafted = accepted},
                    &logprobs[row]);
        });
        if (!accepted || stopped_ || is_complete()) return i + 1;
    }
}

void RunningJob::settle_round(std::span<const int32_t> kept, uint32_t first_row) noexcept {
    --slices_in_flight_;
    attempt_on_device([&] { job_.sequence->commit(kept, {kNarrowPlan, first_row}); });
}

void RunningJob::abandon() noexcept {
    cancel();
    settle({});
    --slices_in_flight_;
}

void RunningJob::take_back(const JobSlice& slice) noexcept {
    attempt_on_device([&] { job_.sequence->commit({}, slice.rows); });
    taken_ -= slice.prompt.size();
    if (job_.generate > 0 && slice.output_count > 0) --requested_;
    --slices_in_flight_;
}

void RunningJob::lose(const std::exception_ptr& failure) noexcept {
    sequence_damaged_ = true;
    stop(failure);
    --slices_in_flight_;
}

bool RunningJob::is_complete() const {
    return processed_ == job_.tokens.size() && received_ == job_.generate;
}

bool RunningJob::try_finish() noexcept {
    if (slices_in_flight_ > 0 || !(stopped_ || is_complete())) return false;
    prefixes_.remove_maker(job_);
    // A context is likely to go on at once, a token at a time.
    if (!sequence_damaged_ && job_.start != JobStart::kAppend)
        attempt_on_device([&] { job_.sequence->rest(); });
    if (sequence_damaged_) job_.sequence->discard();
    job_.observer->on_finish(std::move(failure_));
    return true;
}

}  // namespace sparkinfer
