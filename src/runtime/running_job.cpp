#include "runtime/running_job.h"

#include <algorithm>

namespace sparkinfer {

RunningJob::RunningJob(const Job& job, exec::Model& model, PrefixCache& prefixes)
    : job_(job), model_(model), prompt_(job_, model, prefixes) {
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
        lose(std::current_exception());
    }
}

void RunningJob::stop(const std::exception_ptr& failure) noexcept {
    stopped_ = true;
    if (!failure_) failure_ = failure;
}

void RunningJob::lose(const std::exception_ptr& failure) noexcept {
    sequence_damaged_ = true;
    stop(failure);
}

bool RunningJob::is_over() const noexcept {
    return stopped_ || (prompt_.processed == job_.tokens.size() && received_ == job_.generate);
}

std::optional<int32_t> RunningJob::anchor() const noexcept {
    return received_ == requested_ ? std::optional(last_token_) : std::nullopt;
}

void RunningJob::begin() {
    if (!prompt_.find_start()) return;
    try {
        job_.sequence->begin_job(job_);
    } catch (const Error& refusal) {
        // A lack of memory here leaves the sequence as good as before.
        if (refusal.status() != SI_OUT_OF_MEMORY) throw;
        return stop(std::current_exception());
    }
    has_begun_ = true;
    job_.observer->on_progress(prompt_.reused, prompt_.processed);
}

size_t RunningJob::prepare(bool only_foreground) noexcept {
    if (!is_over() && is_cancelled()) attempt([] { fail(SI_CANCELLED, "cancelled"); });
    if (is_over() || (only_foreground && is_background())) return 0;
    size_t rows = 0;
    attempt_on_device([&] {
        if (!has_begun_) begin();
        if (!has_begun_) return;
        rows = is_decoding() ? std::min<size_t>(job_.generate - requested_, 1)
                             : prompt_.prepare_slice();
    });
    return job_.observer->has_room() ? rows : 0;
}

Outlook RunningJob::outlook(bool is_thrifty) noexcept {
    Outlook outlook;
    attempt([&] { outlook = job_.sequence->outlook(anchor()); });
    size_t room = model_.capacity() - job_.sequence->length();
    if (is_thrifty) room = std::min(room, job_.generate - requested_);
    outlook.count = static_cast<uint32_t>(std::min<size_t>(outlook.count, room - 1));
    return outlook;
}

// A chat can compute its state again from its messages, so it gives that up at once to let the
// others go on. A context keeps its tokens.
bool RunningJob::reserve(size_t rows) noexcept {
    attempt([&] { job_.sequence->reserve(rows); });
    if (!stopped_) return true;
    job_.start != JobStart::kAppend ? job_.sequence->discard()
                                    : attempt_on_device([&] { job_.sequence->rest(); });
    return false;
}

void RunningJob::add_slice(Batch& batch, size_t rows, size_t drafts) noexcept {
    Sequence& sequence = *job_.sequence;
    Slice slice{this, static_cast<uint32_t>(batch.rows.size()),
                static_cast<uint32_t>(batch.outputs.size())};
    std::array<int32_t, SI_RUN_ROWS> decoded = {anchor().value_or(SI_TOKEN_SAMPLED)};
    attempt_on_device([&] {
        // The reply goes on without drafts if only they lack the memory.
        if (drafts == 0 || !finds_room([&] { sequence.reserve(1 + drafts); })) return;
        const auto guesses = std::span(decoded).subspan(1, drafts);
        slice.drafts = static_cast<uint32_t>(sequence.draft(last_token_, slice.first_row, guesses));
        job_.observer->revise_drafts(guesses.first(slice.drafts));
    });
    if (stopped_ || !reserve(rows + slice.drafts)) return;

    std::span<const int32_t> tokens = std::span(decoded).first(1 + slice.drafts);
    slice.outputs = 1 + slice.drafts;
    if (!is_decoding()) {
        // The prompt's last `wanted` tokens are outputs, and `later` tokens follow this slice.
        tokens = slice.prompt = job_.tokens.subspan(prompt_.taken, rows);
        prompt_.taken += rows;
        const size_t wanted = job_.generate > 0 ? 1 : job_.logit_rows;
        const size_t later = job_.tokens.size() - prompt_.taken;
        slice.outputs = static_cast<uint32_t>(std::min(rows, wanted - std::min(wanted, later)));
        if (wants_logits() && slice.outputs != 0)
            slice.logits =
                job_.logits + (wanted - later - slice.outputs) * model_.vocabulary_size();
    }
    for (uint32_t i = 0; i < tokens.size(); ++i) {
        if (i + slice.outputs >= tokens.size())
            batch.outputs.push_back({slice.first_row + i, job_.sampler});
        batch.rows.push_back({sequence.handle(), sequence.length() + i, tokens[i]});
    }
    if (job_.generate > 0 && slice.outputs > 0) {
        ++requested_;
        slice.awaits_mask = job_.steered && !batch.is_round;
        if (slice.awaits_mask) batch.outputs[slice.first_output].is_steered = true;
        if (job_.logprobs) {
            batch.options.logprobs = batch.logprobs.data();
            batch.options.top_count = std::max(batch.options.top_count, job_.top_logprobs);
        }
    }
    batch.slices.push_back(slice);
}

const uint32_t* RunningJob::allowed_tokens() noexcept {
    const uint32_t* words = nullptr;
    if (stopped_ || !job_.steered) return words;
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

// A round keeps the rows that had the right tokens. Another batch keeps all its rows, unless the
// job has ended since they were queued.
void RunningJob::commit(const Batch& batch, const Slice& slice) noexcept {
    std::span<const int32_t> kept;
    if (batch.is_round) {
        kept = std::span(batch.row_tokens).subspan(slice.first_row, slice.right_rows);
    } else if (!stopped_) {
        kept = slice.prompt.empty() ? std::span(&last_token_, 1) : slice.prompt;
    }
    attempt_on_device([&] { job_.sequence->commit(kept, {batch.plan, slice.first_row}); });
}

void RunningJob::deliver(SampledToken token, const si_logprobs& logprobs) {
    require_finite(token.id);
    if (token.id == SI_TOKEN_NONE_ALLOWED) {
        fail(SI_INVALID_ARGUMENT,
             "no token is allowed: the logit bias bans every one that the reply's constraint "
             "leaves");
    }
    if (job_.logprobs) {
        token.logprob = logprobs.sampled;
        token.top_tokens = std::span(logprobs.top_tokens, job_.top_logprobs);
        token.top_logprobs = std::span(logprobs.top_values, job_.top_logprobs);
    }
    last_token_ = token.id;
    ++received_;
    stopped_ = !job_.observer->on_token(token);
}

void RunningJob::receive(const Batch& batch, Slice& slice) noexcept {
    if (stopped_) return;
    attempt([&] {
        if (slice.prompt.empty()) return;
        std::for_each_n(batch.sampled.data() + slice.first_output, slice.outputs, require_finite);
        prompt_.processed += slice.prompt.size();
        job_.observer->on_progress(prompt_.reused, prompt_.processed);
    });
    // Each row gives a token, for as long as the draft after it turns out to be that token.
    for (uint32_t i = 0; i < slice.outputs && !is_over() && job_.generate > 0; ++i) {
        const uint32_t output = slice.first_output + i;
        ++slice.right_rows;
        // A round could not know its masks, which depend on the tokens before them.
        if (const uint32_t* mask = batch.is_round ? allowed_tokens() : nullptr)
            attempt_on_device([&] { model_.resample(output, mask); });
        if (stopped_) return;
        const int32_t token = batch.sampled[output];
        const bool accepted =
            i < slice.drafts && token == batch.row_tokens[slice.first_row + i + 1];
        if (i < slice.drafts) job_.sequence->drafter().note_verdict(i, accepted);
        if (i > 0) ++requested_;
        attempt([&] {
            deliver({.id = token, .drafted = i == 0 ? slice.drafts : 0, .was_drafted = accepted},
                    batch.logprobs[output]);
        });
        if (!accepted) return;
    }
}

void RunningJob::take_back(const Slice& slice) noexcept {
    attempt_on_device([&] { job_.sequence->commit({}, {}); });
    prompt_.taken -= slice.prompt.size();
    requested_ = 0;  // only the slice that ends a prompt asks for a token
}

void RunningJob::finish() noexcept {
    prompt_.leave();
    // A context is likely to go on at once, a token at a time.
    if (!sequence_damaged_ && job_.start != JobStart::kAppend)
        attempt_on_device([&] { job_.sequence->rest(); });
    if (sequence_damaged_) job_.sequence->discard();
    job_.observer->on_finish(std::move(failure_));
    // The owner can reach the sequence only through this thread, so it need not wait for this.
    job_.sequence->finish_checkpoint();
}

}  // namespace sparkinfer
