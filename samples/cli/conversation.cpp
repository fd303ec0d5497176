#include "conversation.h"

#include "console.h"

namespace cli {
namespace {

std::string text_of(const Messages& message) {
    const Messages content = message.value("content", Messages());
    if (content.is_string()) return content;
    std::string text;
    for (const Messages& part : content) text += part.value("text", "");
    return text;
}

bool opens_with_system(const Messages& messages) {
    const Messages role = messages.empty() ? Messages() : messages[0].value("role", Messages());
    return role == "system" || role == "developer";
}

}  // namespace

Conversation::Conversation(const Model& model, Request& request) : request_(request), chat_(model) {
    for (const Message& given : request.messages()) opening_ = with_message(opening_, given);
    messages_ = opening_;
}

void Conversation::say(const std::string& text) {
    answer(with_message(messages_, {"user", text}));
}

void Conversation::regenerate() {
    answer(up_to_last_user_message(), ++regenerations_);
}

void Conversation::edit(const std::string& text) {
    Messages messages = up_to_last_user_message();
    messages.back()["content"] = text;
    answer(messages);
}

std::string Conversation::last_user_text() const {
    return text_of(up_to_last_user_message().back());
}

const Reply& Conversation::last_reply() const {
    if (!last_reply_) throw Refusal("there is no reply yet");
    return *last_reply_;
}

void Conversation::set_system(const std::string& text) {
    Messages opening = Messages::array();
    if (!text.empty()) opening = with_message(opening, {"system", text});
    messages_text(opening);  // which refuses text that no later turn could send
    while (opens_with_system(messages_)) messages_.erase(0);
    messages_.insert(messages_.begin(), opening.begin(), opening.end());
    opening_ = std::move(opening);
}

std::optional<std::string> Conversation::system_text() const {
    return opens_with_system(messages_) ? std::optional(text_of(messages_[0])) : std::nullopt;
}

void Conversation::clear() {
    messages_ = opening_;
    dropped_messages_ = 0;
}

void Conversation::save(const std::string& path) {
    if (messages_ == opening_) throw Refusal("there is nothing to save yet");
    // The library saves its last request's messages. After a failed reply, or a load without
    // state, those are not ours, and a request cancelled at its first event hands them over.
    if (chat_messages(chat_) != messages_) {
        const sparkinfer_request request = request_for(messages_);
        call(sparkinfer_chat_send, chat_.get(), &request);
        while (next_event(chat_, SPARKINFER_WAIT_FOREVER).kind != SPARKINFER_EVENT_END) {
            sparkinfer_chat_cancel(chat_.get());
        }
    }
    call(sparkinfer_chat_save, chat_.get(), path.data(), path.size());
}

size_t Conversation::load(const std::string& path) {
    try {
        call(sparkinfer_chat_load, chat_.get(), path.data(), path.size());
        messages_ = chat_messages(chat_);
    } catch (const LibraryError& error) {
        if (error.status() != SPARKINFER_ERROR_STATE_MISMATCH &&
            error.status() != SPARKINFER_ERROR_BAD_CHAT_FILE) {
            throw;
        }
        messages_ = saved_messages(path);
        notice(error.what());
        notice("its messages are kept, and the next turn processes them afresh");
    }
    dropped_messages_ = 0;
    return messages_.size();
}

Messages Conversation::up_to_last_user_message() const {
    Messages messages = messages_;
    while (!messages.empty() && messages.back().value("role", Messages()) != "user") {
        messages.erase(messages.size() - 1);
    }
    if (messages.empty()) throw Refusal("there is no message of yours yet");
    return messages;
}

sparkinfer_request Conversation::request_for(const Messages& messages) {
    request_.set_messages_json(messages_text(messages));
    sparkinfer_request request = *request_.get();
    request.flags |= SPARKINFER_REQUEST_DROP_OLDEST;
    return request;
}

void Conversation::answer(const Messages& messages, uint64_t seed_offset) {
    sparkinfer_request request = request_for(messages);
    // With --seed a session repeats, but a second try must still differ from the first.
    sparkinfer_sampling sampling = *request.sampling;
    if (sampling.seed != SPARKINFER_RANDOM_SEED) sampling.seed += seed_offset;
    request.sampling = &sampling;

    const Reply reply = stream_reply(chat_, &request, ReplyStyle::kText);
    messages_ = chat_messages(chat_);
    if (reply.dropped_messages > dropped_messages_) notice_dropped(reply.dropped_messages);
    dropped_messages_ = reply.dropped_messages;
    last_reply_ = reply;
}

}  // namespace cli
