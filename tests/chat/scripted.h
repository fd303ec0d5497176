// A tokenizer of bytes and markers, and a reply's events put together.
#pragma once

#include <doctest/doctest.h>

#include <nlohmann/json.hpp>

#include "chat/event.h"
#include "chat/forms.h"
#include "chat/prompt.h"
#include "text/byte_alphabet.h"
#include "text/tokenizer_spec.h"

// `markers` is their kind of token; kUnused leaves them to be spelled with bytes.
inline sparkinfer::Tokenizer byte_tokenizer(sparkinfer::TokenKind markers) {
    using namespace sparkinfer;
    TokenizerSpec spec;
    for (int byte = 0; byte < 256; ++byte) {
        spec.tokens.push_back({to_byte_alphabet(std::string(1, char(byte))), TokenKind::kNormal});
    }
    for (const char* end : {"<|im_end|>", "<|eot_id|>", "</assistant>", "<|end_of_msg|>", "</s>",
                            "<|end_of_text|>", "<｜end▁of▁sentence｜>", "<|return|>", "<|call|>",
                            "<turn|>", "<|tool_response>", "<|observation|>", "<SPECIAL_12>"}) {
        spec.ends.push_back(static_cast<int32_t>(spec.tokens.size()));
        spec.tokens.push_back({end, TokenKind::kControl});
    }
    for (const char* control : {"<|python_tag|>", "<|end|>", "<|user|>"}) {
        spec.tokens.push_back({control, TokenKind::kControl});
    }
    for (const char* marker : {"<think>",
                               "</think>",
                               "<tool_call>",
                               "</tool_call>",
                               "<arg_key>",
                               "</arg_key>",
                               "<arg_value>",
                               "</arg_value>",
                               "<|open|>",
                               "<|sep|>",
                               "<|close|>",
                               "[THINK]",
                               "[/THINK]",
                               "[TOOL_CALLS]",
                               "[CALL_ID]",
                               "[ARGS]",
                               "<|tool_call|>",
                               "<｜tool▁calls▁begin｜>",
                               "<｜tool▁calls▁end｜>",
                               "<｜tool▁call▁begin｜>",
                               "<｜tool▁call▁end｜>",
                               "<｜tool▁sep｜>",
                               "<|start|>",
                               "<|channel|>",
                               "<|constrain|>",
                               "<|message|>",
                               "<|channel>",
                               "<channel|>",
                               "<|tool_call>",
                               "<tool_call|>",
                               "<|\"|>",
                               "<|tool_call_start|>",
                               "<|tool_call_end|>"}) {
        spec.tokens.push_back({marker, markers});
    }
    spec.chat.token_variables = {{"eos_token", "</s>"}};
    spec.rules.byte_level = true;
    return Tokenizer(std::move(spec));
}

inline sparkinfer::Conversation with_tools(const std::string& messages) {
    auto conversation = sparkinfer::Conversation::from_json(messages);
    conversation.set_tools(kTools);
    return conversation;
}

constexpr const char* kQuestion = R"([{"role": "user", "content": "Post it."}])";

struct Parts {
    void add(const std::vector<sparkinfer::Event>& events) {
        using sparkinfer::EventKind;
        for (const sparkinfer::Event& event : events) {
            if (event.kind == EventKind::kReasoning) reasoning += event.text;
            if (event.kind == EventKind::kText) text += event.text;
            if (event.kind == EventKind::kToolCall) calls += event.tool_name + event.text;
        }
    }
    bool operator==(const Parts&) const = default;

    std::string reasoning = {};
    std::string text = {};
    std::string calls = {};  // each name, and then its arguments
    bool cut_short = false;
};

inline doctest::String toString(const Parts& parts) {
    return nlohmann::json({parts.reasoning, parts.text, parts.calls, parts.cut_short})
        .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)
        .c_str();
}
