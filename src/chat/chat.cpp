#include "chat/chat.h"

#include <algorithm>
#include <utility>

namespace sparkinfer {

Chat::Chat(ChatModel model)
    : model_(std::move(model)),
      events_([this] { model_.engine->scheduler().poke(); }),
      sequence_(model_.engine->open_sequence()) {}

Chat::~Chat() {
    events_.set_wake(nullptr);
    cancel(PartialReply::kDiscard);
    events_.wait_until_closed();
    // This also waits for the scheduler's thread to return from on_finish.
    sequence_.reset();
}

void Chat::send(Prompt prompt, ReplyOptions options) {
    require_idle();
    require_fit(prompt.tokens);
    const auto length = static_cast<uint32_t>(prompt.tokens.size());
    // A prompt that fills the context still has logits for one token.
    const uint32_t room = std::max(model_.engine->context_length() - length, 1U);
    Transcript transcript(prompt.messages_json, prompt.continued);
    std::vector<int32_t> tokens = prompt.tokens;
    reply_ =
        std::make_unique<Reply>(std::move(prompt), std::move(options), model_.vocabulary, room);
    transcript_ = std::move(transcript);
    unanswered_prompt_ = std::move(tokens);

    Job job = reply_->job();
    job.sequence = sequence_.get();
    job.observer = this;
    events_.open(reply_->counts());
    try {
        model_.engine->scheduler().submit(job);
    } catch (...) {
        on_finish(std::current_exception());
    }
}

Event Chat::next(std::optional<std::chrono::milliseconds> timeout) {
    Event event = events_.next(timeout);
    try {
        transcript_.record(event);
    } catch (...) {
        // A failure ends the reply, so that none goes on with an event missing.
        cancel(PartialReply::kDiscard);
        events_.next({});
        throw;
    }
    if (event.kind != EventKind::kEnd) return event;
    const bool is_cancelled = event.end_reason == EndReason::kCancelled;
    // The reader has lost its unread events, however far the model had come.
    if (is_cancelled && reply_->is_constrained()) event.cut_short = true;
    if ((!is_cancelled && event.end_reason != EndReason::kWarmed) ||
        (is_cancelled && events_.partial_reply() == PartialReply::kKeep &&
         transcript_.has_recorded())) {
        transcript_.keep_reply();
    }
    if (!is_cancelled) unanswered_prompt_.clear();
    return event;
}

void Chat::cancel(PartialReply partial) {
    events_.cancel(partial);
    model_.engine->scheduler().poke();
}

void Chat::set_background(bool is_background) {
    is_background_ = is_background;
    model_.engine->scheduler().poke();
}

const std::string& Chat::messages_json() const {
    require_idle();
    return transcript_.json();
}

void Chat::set_messages_json(std::string json) {
    require_idle();
    transcript_ = Transcript(std::move(json));
    unanswered_prompt_.clear();
}

Sequence& Chat::sequence() {
    require_idle();
    return *sequence_;
}

void Chat::forget_discarded_reply() {
    require_idle();
    if (unanswered_prompt_.empty()) return;
    const auto go_back = [this] { sequence_->keep_prefix_of(unanswered_prompt_); };
    model_.engine->scheduler().call([&] { sequence_->or_discard(go_back); });
    unanswered_prompt_.clear();
}

void Chat::require_fit(std::span<const int32_t> prompt) const {
    if (prompt.empty()) fail(SI_INVALID_ARGUMENT, "the prompt is empty");
    if (prompt.size() > model_.engine->context_length()) {
        fail(SI_CONTEXT_FULL, "the prompt has ", prompt.size(), " tokens, but the context holds ",
             model_.engine->context_length());
    }
    require_tokens_below(prompt, model_.engine->model().vocabulary_size);
}

void Chat::on_progress(size_t reused, size_t processed) {
    reply_->note_progress(reused, processed);
    events_.push({{.kind = EventKind::kPromptProgress}}, reply_->counts());
}

bool Chat::on_token(const SampledToken& token) {
    std::vector<Event> events = reply_->take(token);
    events_.push(std::move(events), reply_->counts());
    return reply_->end_reason() == EndReason::kNone;
}

void Chat::on_finish(std::exception_ptr failure) noexcept {
    events_.close(reply_->end_reason(), reply_->is_cut_short(), std::move(failure));
}

}  // namespace sparkinfer
