// Sends requests to a chat and gathers its replies.
#pragma once

#include "api/handles.h"

// Random weights would end a turn at random, so it goes past end tokens.
inline sparkinfer_request limited_request(uint32_t max_tokens) {
    static const sparkinfer_sampling sampling = seeded_sampling(1);
    sparkinfer_request request;
    sparkinfer_request_init(&request, sizeof(request));
    request.flags = SPARKINFER_REQUEST_IGNORE_END;
    request.sampling = &sampling;
    request.max_tokens = max_tokens;
    return request;
}

inline sparkinfer_request token_request(const Tokens& prompt, uint32_t max_tokens) {
    sparkinfer_request request = limited_request(max_tokens);
    request.raw_tokens = prompt.data();
    request.raw_token_count = prompt.size();
    return request;
}

inline sparkinfer_event next_event(const Chat& chat, int32_t timeout = SPARKINFER_WAIT_FOREVER) {
    sparkinfer_event event{};
    event.size = sizeof(event);
    must(sparkinfer_chat_next, chat.get(), timeout, &event);
    return event;
}

struct ToolCall {
    std::string id, name, arguments;
};

struct Reply {
    std::string text;
    std::string reasoning;
    std::vector<ToolCall> calls;
    std::vector<std::string> pieces;
    std::vector<uint32_t> progress;
    sparkinfer_event end{};
};

inline Reply read_reply(const Chat& chat) {
    Reply reply;
    while (reply.end.kind != SPARKINFER_EVENT_END) {
        const sparkinfer_event event = reply.end = next_event(chat);
        if (event.kind == SPARKINFER_EVENT_PROMPT_PROGRESS) {
            reply.progress.push_back(event.processed_tokens);
        } else if (event.kind == SPARKINFER_EVENT_TEXT) {
            reply.text += reply.pieces.emplace_back(event.text, event.text_length);
        } else if (event.kind == SPARKINFER_EVENT_REASONING) {
            reply.reasoning.append(event.text, event.text_length);
        } else if (event.kind == SPARKINFER_EVENT_TOOL_CALL) {
            reply.calls.push_back({event.tool_call_id, event.tool_name, event.text});
        }
    }
    return reply;
}

inline Reply ask(const Chat& chat, const sparkinfer_request& request) {
    must(sparkinfer_chat_send, chat.get(), &request);
    return read_reply(chat);
}

// On the CPU, and on a module's device that has steps queued ahead.
template <class Check>
void on_both_backends(const std::string& name, const Check& check) {
    for (const sparkinfer_config& config : {tiny_config(), stand_in_config()}) {
        INFO(name, " on backend ", config.backend);
        check(load(name, config));
    }
}
