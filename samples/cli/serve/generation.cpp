#include "serve/generation.h"

#include <algorithm>

namespace cli::serve {
namespace {

constexpr std::chrono::milliseconds kCheckInterval{50};

}  // namespace

Generation::Generation(const Model& model, ChatPool& pool, const Task& task,
                       IsAbandoned is_abandoned)
    : model_(model),
      pool_(pool),
      is_abandoned_(std::move(is_abandoned)),
      chat_(pool.take(task.outline, is_abandoned_)) {
    try {
        start(task);
    } catch (...) {
        cancel();
        throw;
    }
}

void Generation::start(const Task& task) {
    Request request(task.options, task.texts);
    for (;;) {
        try {
            call(sparkinfer_chat_send, chat_->get(), request.get());
            is_running_ = true;
            return read_event();
        } catch (const LibraryError& error) {
            if (error.status() != SPARKINFER_ERROR_OUT_OF_MEMORY || !pool_.release_idle()) throw;
        }
    }
}

void Generation::read_event() {
    do {
        if (const auto now = std::chrono::steady_clock::now(); now >= next_check_) {
            if (is_abandoned_()) throw_abandoned();
            next_check_ = now + kCheckInterval;
        }
        is_running_ = false;  // a failure ends the reply
        event_ = next_event(*chat_, kCheckInterval.count());
        is_running_ = event_->kind != SPARKINFER_EVENT_END;
    } while (event_->kind == SPARKINFER_EVENT_NONE ||
             event_->kind == SPARKINFER_EVENT_PROMPT_PROGRESS);
}

std::optional<Piece> Generation::next() {
    while (chat_) {
        try {
            if (!event_) read_event();
        } catch (const LibraryError& error) {
            // It is too late to start again, but the client's next try will have the memory.
            if (error.status() == SPARKINFER_ERROR_OUT_OF_MEMORY) pool_.release_idle();
            throw;
        }
        std::optional<Piece> piece = take_event();
        event_.reset();
        if (!is_running_) chat_.reset();
        if (piece) return piece;
    }
    return std::nullopt;
}

std::optional<Piece> Generation::take_event() {
    const sparkinfer_event& event = *event_;
    Piece piece{event.kind, {event.text, event.text_length}};
    switch (event.kind) {
        case SPARKINFER_EVENT_TEXT: piece.logprobs = logprobs_of(piece.text); break;
        case SPARKINFER_EVENT_REASONING: break;
        case SPARKINFER_EVENT_TOOL_CALL:
            piece.tool_name.assign(event.tool_name, event.tool_name_length);
            piece.call_id.assign(event.tool_call_id, event.tool_call_id_length);
            break;
        case SPARKINFER_EVENT_LOGPROBS: take_logprobs(); return std::nullopt;
        case SPARKINFER_EVENT_END: ending_ = event; return std::nullopt;
        default: return std::nullopt;
    }
    unclaimed_.clear();
    is_in_text_ = event.kind == SPARKINFER_EVENT_TEXT;
    return piece;
}

void Generation::take_logprobs() {
    const auto bytes_of = [&](int32_t token) { return model_.token_bytes(token); };
    TokenLogprob chosen{
        {event_->text, event_->text_length}, bytes_of(event_->token), event_->logprob};
    for (uint32_t i = 0; i < event_->top_count; ++i) {
        // Writing the response replaces what is not UTF-8.
        const std::string bytes = bytes_of(event_->top_tokens[i]);
        chosen.alternatives.push_back({bytes, bytes, event_->top_logprobs[i]});
    }
    unclaimed_.push_back(std::move(chosen));
}

// The library reports every token, but the API only those of the answer. So the markers and line
// breaks that come before a text's first token are left out.
std::vector<TokenLogprob> Generation::logprobs_of(const std::string& text) {
    if (is_in_text_ || unclaimed_.empty()) return std::move(unclaimed_);
    const auto first =
        std::find_if(unclaimed_.begin(), unclaimed_.end() - 1, [&](const auto& each) {
            return text.starts_with(each.token) || each.token.find("\uFFFD") != std::string::npos;
        });
    return {first, unclaimed_.end()};
}

void Generation::cancel() noexcept {
    if (!std::exchange(is_running_, false)) return;
    sparkinfer_chat_cancel(chat_->get());
    // A cancelled reply has only its end left to read.
    sparkinfer_event end{.size = sizeof end};
    sparkinfer_chat_next(chat_->get(), SPARKINFER_WAIT_FOREVER, &end, nullptr);
}

}  // namespace cli::serve
