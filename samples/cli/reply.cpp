#include "reply.h"

#include <nlohmann/json.hpp>

#include "console.h"
#include "interrupt.h"

namespace cli {
namespace {

constexpr int32_t kInterruptPollMs = 50;

std::string_view text_of(const sparkinfer_event& event) {
    return {event.text, event.text_length};
}

void print_json(const sparkinfer_event& event) {
    nlohmann::ordered_json line;
    switch (event.kind) {
        case SPARKINFER_EVENT_PROMPT_PROGRESS:
            line["type"] = "prompt_progress";
            line["processed_tokens"] = event.processed_tokens;
            line["prompt_tokens"] = event.prompt_tokens;
            break;
        case SPARKINFER_EVENT_TEXT:
        case SPARKINFER_EVENT_REASONING:
            line["type"] = event.kind == SPARKINFER_EVENT_TEXT ? "text" : "reasoning";
            line["text"] = text_of(event);
            break;
        case SPARKINFER_EVENT_END:
            line["type"] = "end";
            line["reason"] =
                name_of(event.end_reason, {{"end_of_turn", SPARKINFER_END_OF_TURN},
                                           {"stop_string", SPARKINFER_END_STOP_STRING},
                                           {"token_limit", SPARKINFER_END_TOKEN_LIMIT},
                                           {"context_full", SPARKINFER_END_CONTEXT_FULL},
                                           {"cancelled", SPARKINFER_END_CANCELLED}});
            line["prompt_tokens"] = event.prompt_tokens;
            line["reused_tokens"] = event.reused_tokens;
            line["generated_tokens"] = event.generated_tokens;
            line["drafted"] = event.drafted_tokens;
            line["accepted"] = event.accepted_tokens;
            break;
        default: return;
    }
    print(line.dump() + "\n");
}

class TextPrinter {
public:
    void print_event(const sparkinfer_event& event) {
        if (event.kind == SPARKINFER_EVENT_REASONING) {
            print_aside(text_of(event));
            reasoning_ = true;
        } else if (event.kind == SPARKINFER_EVENT_TEXT || event.kind == SPARKINFER_EVENT_END) {
            if (std::exchange(reasoning_, false)) print_aside("\n");
            print(event.kind == SPARKINFER_EVENT_END ? "\n" : text_of(event));
        }
    }

private:
    bool reasoning_ = false;
};

}  // namespace

Reply stream_reply(const Chat& chat, const sparkinfer_request* request, ReplyStyle style) {
    InterruptCatcher interrupts;
    call(sparkinfer_chat_send, chat.get(), request);
    Reply reply;
    TextPrinter printer;
    for (;;) {
        if (interrupts.take()) sparkinfer_chat_cancel(chat.get());
        const sparkinfer_event event = next_event(chat, kInterruptPollMs);
        style == ReplyStyle::kJsonLines ? print_json(event) : printer.print_event(event);
        if (event.kind == SPARKINFER_EVENT_TEXT) reply.text += text_of(event);
        if (event.kind != SPARKINFER_EVENT_END) continue;
        reply.end_reason = event.end_reason;
        if (reply.end_reason == SPARKINFER_END_CONTEXT_FULL) {
            notice("the reply was cut short because the context is full; --context sets its size");
        }
        return reply;
    }
}

}  // namespace cli
