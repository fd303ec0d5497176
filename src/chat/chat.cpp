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
    require_fit(prompt.tokens);
    const auto length = static_cast<uint32_t>(prompt.tokens.size());
    // A prompt that fills the context still has logits for one token.
    const uint32_t room = std::max(model_.engine->context_length() - length, 1U);
    const bool is_limited = options.max_tokens != 0 && options.max_tokens <= room;
    Reply reply{.prompt = std::move(prompt.tokens),
                .text = ReplyText(std::move(options.stops)),
                .counts = {.prompt = length},
                .limit = is_limited ? options.max_tokens : room,
                .reason_at_limit = is_limited ? EndReason::kTokenLimit : EndReason::kContextFull,
                .ignore_end = options.ignore_end};

    events_.open(reply.counts);
    reply_ = std::move(reply);
    transcript_ = Transcript(std::move(prompt.messages_json));
    try {
        model_.engine->scheduler().submit(
            {.sequence = sequence_.get(),
             .observer = this,
             .tokens = reply_.prompt,
             .start = options.reuse ? JobStart::kReuse : JobStart::kAfresh,
             .checkpoint_at = std::min<size_t>(prompt.history_tokens, length - 1),
             .generate = reply_.limit,
             .sampler = options.sampler});
    } catch (...) {
        on_finish(std::current_exception());
    }
}

Event Chat::next(std::optional<std::chrono::milliseconds> timeout) {
    Event event = events_.next(timeout);
    transcript_.record(event);
    if (event.kind != EventKind::kEnd) return event;
    if (event.end_reason != EndReason::kCancelled ||
        (events_.partial_reply() == PartialReply::kKeep && transcript_.has_recorded())) {
        transcript_.keep_reply();
    }
    return event;
}

void Chat::cancel(PartialReply partial) {
    events_.cancel(partial);
    model_.engine->scheduler().poke();
}

const std::string& Chat::messages_json() const {
    require_idle();
    return transcript_.json();
}

void Chat::set_messages_json(std::string json) {
    require_idle();
    transcript_ = Transcript(std::move(json));
}

Sequence& Chat::sequence() {
    require_idle();
    return *sequence_;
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
    reply_.counts.reused = static_cast<uint32_t>(reused);
    reply_.counts.processed = static_cast<uint32_t>(processed);
    events_.push({.kind = EventKind::kPromptProgress, .counts = reply_.counts});
}

// Returns the text that the token releases, and notes if it ends the reply.
std::string Chat::take_token(int32_t token) {
    const std::string_view bytes = model_.tokenizer.token_bytes(token);
    std::string text;
    EndReason& reason = reply_.end_reason;
    if (!reply_.ignore_end && model_.tokenizer.is_end(token)) {
        reason = EndReason::kEndOfTurn;
    } else if (!model_.tokenizer.is_control(token)) {
        text = reply_.text.push(bytes);
    } else if (reply_.text.is_stop_string(bytes)) {
        reason = EndReason::kStopString;
    }
    if (reason == EndReason::kNone && reply_.counts.generated == reply_.limit) {
        reason = reply_.reason_at_limit;
    }
    if (reason != EndReason::kNone) text += reply_.text.finish();
    if (reply_.text.is_stopped()) reason = EndReason::kStopString;
    return text;
}

bool Chat::on_token(const SampledToken& token) {
    ++reply_.counts.generated;
    events_.push({.kind = EventKind::kText, .counts = reply_.counts, .text = take_token(token.id)});
    return reply_.end_reason == EndReason::kNone;
}

void Chat::on_finish(std::exception_ptr failure) noexcept {
    events_.close(reply_.end_reason, std::move(failure));
}

}  // namespace sparkinfer
