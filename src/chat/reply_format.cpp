#include "chat/reply_format.h"

#include "chat/blanks.h"

namespace sparkinfer {
namespace {

// Qwen3, after Hermes.
ReplyFormat json_in_tags() {
    ReplyFormat format;
    format.call_start = "<tool_call>";
    format.call_end = "</tool_call>";
    format.call.call_open = "<tool_call>\n{\"name\": \"";
    format.call.name_close = R"(", "arguments": )";
    format.call.call_close = "}\n</tool_call>";
    format.pads_markers = true;
    return format;
}

// Qwen3.5.
ReplyFormat function_tags() {
    ReplyFormat format = json_in_tags();
    format.inner_start = "<function=";
    format.inner_end = "</function>";
    format.call.call_open = "<tool_call>\n<function=";
    format.call.name_close = ">\n";
    format.call.call_close = "</function>\n</tool_call>";
    format.call.key_open = "<parameter=";
    format.call.key_close = ">\n";
    format.call.value_close = "\n</parameter>\n";
    return format;
}

// Laguna.
ReplyFormat key_value_tags() {
    ReplyFormat format = json_in_tags();
    format.call.call_open = "<tool_call>";
    format.call.name_close = "\n";
    format.call.call_close = "</tool_call>";
    format.call.key_open = "<arg_key>";
    format.call.key_close = "</arg_key>\n<arg_value>";
    format.call.value_close = "</arg_value>\n";
    format.pads_end = true;
    return format;
}

// Llama 3.1.
ReplyFormat bare_json() {
    ReplyFormat format;
    format.call_start = "{";
    format.call_end = "}";
    format.call.call_open = R"({"name": ")";
    format.call.name_close = R"(", "parameters": )";
    format.call.call_close = "}";
    format.calls_are_bare = true;
    return format;
}

// Kimi K3.
ReplyFormat nested_elements() {
    const auto open = [](const std::string& tag) { return "<|open|>" + tag + "<|sep|>"; };
    const auto close = [](const std::string& tag) { return "<|close|>" + tag + "<|sep|>"; };
    ReplyFormat format;
    format.think_open = open("think");
    format.think_close = close("think");
    format.answer_open = open("response");
    format.frames = {open("response"), close("response"), open("tools"), close("tools"),
                     close("message")};
    format.call_start = "<|open|>call";
    format.call_end = close("call");
    format.call = {.call_open = R"(<|open|>call tool=")",
                   .name_close = R"(" index="1"<|sep|>)",
                   .call_close = close("call"),
                   .key_open = R"(<|open|>argument key=")",
                   .key_close = R"(" type=")",
                   .type_close = R"("<|sep|>)",
                   .value_close = close("argument"),
                   .names_are_attributes = true};
    format.json_open = open(R"(json type="object")");
    format.json_close = close("json");
    format.before_calls = close("response") + open("tools");
    format.after_calls = close("tools") + close("message");
    return format;
}

}  // namespace

ReplyFormat detect_reply_format(std::string_view template_source) {
    const auto has = [&](auto... texts) {
        return ((template_source.find(texts) != std::string_view::npos) && ...);
    };
    if (has("<|open|>", "<|sep|>", "<|close|>")) return nested_elements();

    ReplyFormat format = has("<tool_call>", "<function=", "<parameter=") ? function_tags()
                         : has("<tool_call>", "<arg_key>")               ? key_value_tags()
                         : has("<tool_call>", "arguments")               ? json_in_tags()
                         : has(R"({"name": )", R"("parameters": )")      ? bare_json()
                                                                         : ReplyFormat();
    if (has("<think>") || has("</think>")) {
        format.think_open = "<think>";
        format.think_close = "</think>";
        format.pads_markers = true;
    }
    if (has("</assistant>")) format.spelled_end = "</assistant>";
    return format;
}

ReplyStart find_reply_start(const ReplyFormat& format, std::string_view prompt_text) {
    const std::string_view text = trim_right(prompt_text);
    const auto ends_with = [&](const std::string& marker) {
        return !marker.empty() && text.ends_with(marker);
    };
    if (ends_with(format.think_open)) return ReplyStart::kReasoning;
    const bool is_settled =
        format.think_open.empty() || ends_with(format.think_close) || ends_with(format.answer_open);
    return is_settled ? ReplyStart::kAnswer : ReplyStart::kEither;
}

}  // namespace sparkinfer
