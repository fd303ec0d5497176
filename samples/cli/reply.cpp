#include "reply.h"

#include <nlohmann/json.hpp>

#include "console.h"
#include "interrupt.h"

namespace cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int32_t kInterruptPollMs = 50;

std::string_view text_of(const sparkinfer_event& event) {
    return {event.text, event.text_length};
}

Json progress_json(const sparkinfer_event& event) {
    return {{"type", "prompt_progress"},
            {"processed_tokens", event.processed_tokens},
            {"prompt_tokens", event.prompt_tokens}};
}

// The arguments stay a string, as in the OpenAI shape, so that their numbers keep every digit.
Json tool_call_json(const sparkinfer_event& event) {
    return {{"type", "tool_call"},
            {"id", std::string_view(event.tool_call_id, event.tool_call_id_length)},
            {"name", std::string_view(event.tool_name, event.tool_name_length)},
            {"arguments", text_of(event)}};
}

Json logprobs_json(const sparkinfer_event& event) {
    Json top = Json::array();
    for (uint32_t i = 0; i < event.top_count; ++i) {
        top.push_back({{"token", event.top_tokens[i]}, {"logprob", event.top_logprobs[i]}});
    }
    return {{"type", "logprobs"},
            {"token", event.token},
            {"spelling", text_of(event)},
            {"logprob", event.logprob},
            {"top", top}};
}

Json end_json(const sparkinfer_event& event) {
    const Names reasons = {
        {"end_of_turn", SPARKINFER_END_OF_TURN},     {"stop_string", SPARKINFER_END_STOP_STRING},
        {"token_limit", SPARKINFER_END_TOKEN_LIMIT}, {"context_full", SPARKINFER_END_CONTEXT_FULL},
        {"cancelled", SPARKINFER_END_CANCELLED},     {"tool_calls", SPARKINFER_END_TOOL_CALLS}};
    return {{"type", "end"},
            {"reason", name_of(event.end_reason, reasons)},
            {"prompt_tokens", event.prompt_tokens},
            {"reused_tokens", event.reused_tokens},
            {"generated_tokens", event.generated_tokens},
            {"reasoning_tokens", event.reasoning_tokens},
            {"prompt_seconds", event.prompt_seconds},
            {"generation_seconds", event.generation_seconds},
            {"drafted", event.drafted_tokens},
            {"accepted", event.accepted_tokens},
            {"dropped_messages", event.dropped_messages},
            {"cut_short", event.cut_short != 0}};
}

void print_json(const sparkinfer_event& event) {
    Json line;
    switch (event.kind) {
        case SPARKINFER_EVENT_PROMPT_PROGRESS: line = progress_json(event); break;
        case SPARKINFER_EVENT_TEXT: line = {{"type", "text"}, {"text", text_of(event)}}; break;
        case SPARKINFER_EVENT_REASONING:
            line = {{"type", "reasoning"}, {"text", text_of(event)}};
            break;
        case SPARKINFER_EVENT_TOOL_CALL: line = tool_call_json(event); break;
        case SPARKINFER_EVENT_LOGPROBS: line = logprobs_json(event); break;
        case SPARKINFER_EVENT_END: line = end_json(event); break;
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
        } else if (event.kind == SPARKINFER_EVENT_TEXT) {
            print_answer(text_of(event));
            last_ = Last::kText;
        } else if (event.kind == SPARKINFER_EVENT_TOOL_CALL) {
            print_answer(last_ == Last::kText ? "\n" : "");
            print_json(event);
            last_ = Last::kToolCall;
        } else if (event.kind == SPARKINFER_EVENT_END) {
            print_answer(last_ == Last::kToolCall ? "" : "\n");
        }
    }

private:
    enum class Last { kNothing, kText, kToolCall };

    void print_answer(std::string_view text) {
        if (std::exchange(reasoning_, false)) print_aside("\n\n");
        print(text);
    }

    bool reasoning_ = false;
    Last last_ = Last::kNothing;
};

// The first token comes from the prompt's pass, and only starts the clock.
std::string speed_text(const Reply& reply) {
    if (reply.generated_tokens < 2) return format("%u token", reply.generated_tokens);
    return format("%u tokens, %.1f tok/s", reply.generated_tokens,
                  (reply.generated_tokens - 1) / reply.generation_seconds);
}

void notice_early_end(const sparkinfer_event& end) {
    if (end.end_reason == SPARKINFER_END_CONTEXT_FULL) {
        notice("the reply was cut short because the context is full; --context sets its size");
    } else if (end.cut_short != 0 && end.end_reason != SPARKINFER_END_CANCELLED) {
        notice("the reply was cut short before its JSON, its pattern or its tool call was whole");
    }
}

}  // namespace

Reply stream_reply(const Chat& chat, const sparkinfer_request* request, ReplyStyle style) {
    InterruptCatcher interrupts;
    call(sparkinfer_chat_send, chat.get(), request);
    TextPrinter printer;
    for (;;) {
        if (interrupts.take()) sparkinfer_chat_stop(chat.get());
        const sparkinfer_event event = next_event(chat, kInterruptPollMs);
        style == ReplyStyle::kJsonLines ? print_json(event) : printer.print_event(event);
        if (event.kind != SPARKINFER_EVENT_END) continue;
        notice_early_end(event);
        if (style == ReplyStyle::kText && stderr_is_terminal() && event.generated_tokens > 0) {
            print_aside("[" + speed_text(event) + "]\n");
        }
        return event;
    }
}

void notice_dropped(uint32_t messages) {
    notice(
        format("the context is nearly full, so the oldest %u messages were left out; "
               "--context sets its size",
               messages));
}

std::string statistics_text(const Reply& reply, uint32_t context_length) {
    Table rows = {
        {"prompt", format("%u tokens, %u reused, %.2f s", reply.prompt_tokens, reply.reused_tokens,
                          reply.prompt_seconds)},
        {"reply", speed_text(reply)},
        {"context",
         format("%u of %u tokens", reply.prompt_tokens + reply.generated_tokens, context_length)}};
    if (reply.drafted_tokens > 0) {
        rows.push_back(
            {"drafts", format("%u of %u accepted", reply.accepted_tokens, reply.drafted_tokens)});
    }
    return format_facts(rows);
}

}  // namespace cli
