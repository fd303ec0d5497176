#include "api/boundary.h"
#include "api/inputs.h"

using namespace sparkinfer;
using namespace sparkinfer::api;

namespace {

// It points into `event`.
sparkinfer_event view_of(const Event& event) {
    sparkinfer_event view{};
    view.kind = static_cast<int32_t>(event.kind);
    view.text = event.text.c_str();
    view.text_length = event.text.size();
    view.end_reason = static_cast<int32_t>(event.end_reason);
    view.prompt_tokens = event.counts.prompt;
    view.reused_tokens = event.counts.reused;
    view.processed_tokens = event.counts.processed;
    view.generated_tokens = event.counts.generated;
    view.drafted_tokens = event.counts.drafted;
    view.accepted_tokens = event.counts.accepted;
    view.dropped_messages = event.counts.dropped_messages;
    view.cut_short = event.cut_short ? 1 : 0;
    view.token = event.token;
    view.logprob = event.logprob;
    view.top_count = static_cast<uint32_t>(event.top_tokens.size());
    view.top_tokens = event.top_tokens.data();
    view.top_logprobs = event.top_logprobs.data();
    view.tool_name = event.tool_name.c_str();
    view.tool_name_length = event.tool_name.size();
    view.tool_call_id = event.tool_call_id.c_str();
    view.tool_call_id_length = event.tool_call_id.size();
    view.prompt_seconds = event.counts.prompt_seconds;
    view.generation_seconds = event.counts.generation_seconds;
    view.reasoning_tokens = event.counts.reasoning;
    return view;
}

}  // namespace

sparkinfer_status sparkinfer_chat_create(sparkinfer_model* model, sparkinfer_chat** chat,
                                         sparkinfer_error** error) {
    return guard(error, [&] {
        require(chat, "the pointer for the chat") = nullptr;
        const auto& engine = require_engine(require(model, "model").loaded);
        *chat = new sparkinfer_chat{Chat({engine, model->vocabulary}), model->loaded.sampling};
    });
}

void sparkinfer_chat_free(sparkinfer_chat* chat) {
    free_handle(chat);
}

sparkinfer_status sparkinfer_chat_set_wake(sparkinfer_chat* chat, sparkinfer_wake_callback wake,
                                           void* user, sparkinfer_error** error) {
    return guard(error, [&] {
        std::function<void()> callback;
        if (wake != nullptr) callback = [wake, user] { wake(user); };
        require(chat, "chat").chat.set_wake(std::move(callback));
    });
}

sparkinfer_status sparkinfer_chat_send(sparkinfer_chat* chat, const sparkinfer_request* request,
                                       sparkinfer_error** error) {
    return guard(error, [&] {
        Chat& target = require(chat, "chat").chat;
        const auto& [engine, vocabulary] = target.model();
        ReplyOptions options = read_reply_options(request, chat->sampling, vocabulary.logit_count);
        target.send(read_prompt(request, vocabulary.tokenizer, engine.get()), std::move(options));
    });
}

sparkinfer_status sparkinfer_chat_next(sparkinfer_chat* chat, int32_t timeout_ms,
                                       sparkinfer_event* event, sparkinfer_error** error) {
    return guard(error, [&] {
        Event& latest = require(chat, "chat").latest;
        // Checking `event` first means that a bad one loses nothing.
        latest = {};
        write_struct(event, view_of(latest), "event");

        std::optional<std::chrono::milliseconds> timeout;
        if (timeout_ms >= 0) timeout.emplace(timeout_ms);
        latest = chat->chat.next(timeout);
        write_struct(event, view_of(latest), "event");
    });
}

sparkinfer_status sparkinfer_chat_cancel(sparkinfer_chat* chat) {
    return guard(nullptr, [&] { require(chat, "chat").chat.cancel(PartialReply::kDiscard); });
}

sparkinfer_status sparkinfer_chat_stop(sparkinfer_chat* chat) {
    return guard(nullptr, [&] { require(chat, "chat").chat.cancel(PartialReply::kKeep); });
}

sparkinfer_status sparkinfer_chat_set_background(sparkinfer_chat* chat, uint32_t background) {
    return guard(nullptr, [&] { require(chat, "chat").chat.set_background(background != 0); });
}

sparkinfer_status sparkinfer_chat_messages(const sparkinfer_chat* chat, char* json,
                                           uint64_t capacity, uint64_t* length,
                                           sparkinfer_error** error) {
    return guard(error, [&] {
        write_array(require(chat, "chat").chat.messages_json(), json, capacity, length);
    });
}
