#include "api/boundary.h"
#include "api/inputs.h"

struct sparkinfer_chat {
    sparkinfer::Chat chat;
    sparkinfer::Event latest = {};  // owns the text that the caller last saw
};

using namespace sparkinfer;
using namespace sparkinfer::api;

sparkinfer_status sparkinfer_chat_create(sparkinfer_model* model, sparkinfer_chat** chat,
                                         sparkinfer_error** error) {
    return guard(error, [&] {
        require(chat, "the pointer for the chat") = nullptr;
        const LoadedModel& loaded = require(model, "model").loaded;
        *chat = new sparkinfer_chat{Chat(require_engine(loaded), loaded.tokenizer)};
    });
}

void sparkinfer_chat_free(sparkinfer_chat* chat) {
    delete chat;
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
        ReplyOptions options = read_reply_options(request);
        target.send(read_prompt(request, target.tokenizer()), std::move(options));
    });
}

sparkinfer_status sparkinfer_chat_next(sparkinfer_chat* chat, int32_t timeout_ms,
                                       sparkinfer_event* event, sparkinfer_error** error) {
    return guard(error, [&] {
        Event& latest = require(chat, "chat").latest;
        // Checking `event` first means that a bad one loses nothing.
        sparkinfer_event result{};
        result.text = "";
        write_struct(event, result, "event");

        std::optional<std::chrono::milliseconds> timeout;
        if (timeout_ms >= 0) timeout.emplace(timeout_ms);
        latest = chat->chat.next(timeout);

        result.kind = static_cast<int32_t>(latest.kind);
        result.text = latest.text.c_str();
        result.text_length = latest.text.size();
        result.end_reason = static_cast<int32_t>(latest.end_reason);
        result.prompt_tokens = latest.counts.prompt;
        result.reused_tokens = latest.counts.reused;
        result.processed_tokens = latest.counts.processed;
        result.generated_tokens = latest.counts.generated;
        write_struct(event, result, "event");
    });
}

sparkinfer_status sparkinfer_chat_cancel(sparkinfer_chat* chat) {
    return guard(nullptr, [&] { require(chat, "chat").chat.cancel(); });
}
