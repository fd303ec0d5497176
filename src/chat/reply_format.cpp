#include "chat/reply_format.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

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
    format.call.name_close = '\n';
    format.call.call_close = "</tool_call>";
    format.call.key_open = "<arg_key>";
    format.call.key_close = "</arg_key>\n<arg_value>";
    format.call.value_close = "</arg_value>\n";
    format.pads_end = true;
    return format;
}

// GLM-4.7.
ReplyFormat unspaced_key_value_tags() {
    ReplyFormat format = key_value_tags();
    format.call.name_close.clear();
    format.call.key_close = "</arg_key><arg_value>";
    format.call.value_close = "</arg_value>";
    return format;
}

// Llama 3.1.
ReplyFormat bare_json() {
    ReplyFormat format;
    format.call_start = '{';
    format.call_end = '}';
    format.call.call_open = R"({"name": ")";
    format.call.name_close = R"(", "parameters": )";
    format.call.call_close = '}';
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

ReplyFormat json_list(const std::string& marker) {
    ReplyFormat format;
    format.call_start = marker;
    format.call_end = ']';
    format.call.call_open = marker + R"([{"name": ")";
    format.call.name_close = R"(", "arguments": )";
    format.call.call_close = "}]";
    format.json_call = JsonCall::kList;
    return format;
}

// Granite 3. Its 3.1 models write a tag in plain text, whatever their prompt asks for.
ReplyFormat granite_list() {
    ReplyFormat format = json_list("<|tool_call|>");
    format.inner_start = "<tool_call>";
    format.inner_end = format.call_end;
    return format;
}

// Nemotron Nano v2.
ReplyFormat json_list_in_tags() {
    ReplyFormat format = json_list("<TOOLCALL>");
    format.call_end = "</TOOLCALL>";
    format.call.call_close += format.call_end;
    format.pads_end = true;
    return format;
}

// Mistral 7B and Nemo.
ReplyFormat mistral_list() {
    ReplyFormat format = json_list("[TOOL_CALLS]");
    format.call_id_length = 9;
    return format;
}

// Mistral Small 3.2 and Ministral 3.
ReplyFormat named_json() {
    ReplyFormat format = mistral_list();
    format.call_end = '}';
    format.call = {};
    format.call.call_open = format.call_start;
    format.call.name_close = "[ARGS]";
    format.json_call = JsonCall::kNamed;
    format.id_open = "[CALL_ID]";
    return format;
}

constexpr std::string_view kDeepSeekCall = "<｜tool▁call▁begin｜>";

// DeepSeek-R1.
ReplyFormat fenced_json() {
    ReplyFormat format;
    format.call_start = kDeepSeekCall;
    format.call_end = "<｜tool▁call▁end｜>";
    format.call.call_open = format.call_start + "function<｜tool▁sep｜>";
    format.call.name_close = "\n```json\n";
    format.call.call_close = "\n```" + format.call_end;
    format.json_call = JsonCall::kNamed;
    format.before_calls = "<｜tool▁calls▁begin｜>";
    format.after_calls = "<｜tool▁calls▁end｜>";
    format.frames = {format.before_calls, format.after_calls};
    return format;
}

// gpt-oss. A call has the header that its models write, which is not quite the template's.
ReplyFormat channels() {
    ReplyFormat format;
    format.part_starts = {"<|end|>", "<|start|>", "<|channel|>"};
    format.header_end = "<|message|>";
    format.think_open = "<|channel|>analysis<|message|>";
    format.think_close = "<|end|>";
    format.answer_open = "<|start|>assistant";
    format.text_open = "<|channel|>final<|message|>";
    format.call_start = "<|channel|>commentary to=functions.";
    format.call_end = '}';
    format.call.call_open = format.call_start;
    format.call.name_close = " <|constrain|>json<|message|>";
    format.call.names_are_words = true;
    format.json_call = JsonCall::kNamed;
    format.omits_text = true;
    format.needs_full_tools = true;
    format.result_place = ResultPlace::kAfterEachCall;
    return format;
}

ReplyFormat named_literals(constraint::Literals literals, std::string start, std::string end) {
    ReplyFormat format;
    format.call_start = std::move(start);
    format.call_end = std::move(end);
    format.call.names_are_words = true;
    format.call.literals = literals;
    format.json_call = JsonCall::kNamed;
    return format;
}

// LFM2 and LFM2.5.
ReplyFormat python_list() {
    ReplyFormat format =
        named_literals(constraint::Literals::kPython, "<|tool_call_start|>", "<|tool_call_end|>");
    format.call.call_open = format.call_start + "[";
    format.call.name_close = '(';
    format.call.call_close = ")]" + format.call_end;
    return format;
}

// Gemma 4.
ReplyFormat bare_keys() {
    ReplyFormat format =
        named_literals(constraint::Literals::kBareKeys, "<|tool_call>", "<tool_call|>");
    format.call.call_open = format.call_start + "call:";
    format.call.name_close = '{';
    format.call.call_close = "}" + format.call_end;
    format.call.string_quote = R"(<|"|>)";
    format.part_starts = {"<|channel>"};
    format.think_open = "<|channel>thought";
    format.think_close = "<channel|>";
    format.pads_markers = true;
    format.omits_text = true;
    format.needs_full_tools = true;
    return format;
}

// Gemma 4's first templates do not read the messages of tools.
ReplyFormat bare_keys_with_results() {
    ReplyFormat format = bare_keys();
    format.result_place = ResultPlace::kInMessage;
    return format;
}

// A template has a form if its source has all of the form's signs.
using Signs = std::array<std::string_view, 3>;

struct CallRow {
    Signs signs;
    ReplyFormat (*make)();
};

// In each table, the first row that matches counts.
constexpr CallRow kCallForms[] = {
    {{"<|open|>", "<|sep|>", "<|close|>"}, nested_elements},
    {{"<|start|>", "<|channel|>analysis", "<|message|>"}, channels},
    {{"<|tool_call>", R"(<|"|>)", "tool_call_id"}, bare_keys},
    {{"<|tool_call>", R"(<|"|>)"}, bare_keys_with_results},
    {{"<|tool_call_start|>"}, python_list},
    {{"<|im_start|>", "List of tools: "}, python_list},
    {{"<TOOLCALL>", "</TOOLCALL>"}, json_list_in_tags},
    {{"<tool_call>", "<function=", "<parameter="}, function_tags},
    {{"<tool_call>", "</arg_key><arg_value>"}, unspaced_key_value_tags},
    {{"<tool_call>", "<arg_key>"}, key_value_tags},
    {{"<tool_call>", "arguments"}, json_in_tags},
    {{"[TOOL_CALLS]", "[ARGS]"}, named_json},
    {{"[TOOL_CALLS]"}, mistral_list},
    {{"<|tool_call|>", "<|start_of_role|>"}, granite_list},
    {{kDeepSeekCall, "```json"}, fenced_json},
    {{R"({"name": )", R"("parameters": )"}, bare_json},
};

struct ThinkingRow {
    Signs signs;
    std::string_view open, close;
    bool pads_markers = true;
    std::string_view answer_open = {}, answer_close = {};
};

constexpr ThinkingRow kThinkingForms[] = {
    {{"<think>", "<response>", "<|start_of_role|>"},
     "<think>",
     "</think>",
     true,
     "<response>",
     "</response>"},
    {{"<think>"}, "<think>", "</think>"},
    {{"</think>"}, "<think>", "</think>"},
    {{"[THINK]"}, "[THINK]", "[/THINK]", false},
};

template <class Row>
const Row* find_row(std::span<const Row> rows, std::string_view source) {
    const auto has = [&](std::string_view sign) {
        return source.find(sign) != std::string_view::npos;
    };
    const auto found = std::ranges::find_if(
        rows, [&](const Row& row) { return std::ranges::all_of(row.signs, has); });
    return found != rows.end() ? &*found : nullptr;
}

void add_thinking(const ThinkingRow& row, ReplyFormat& format) {
    format.think_open = row.open;
    format.think_close = row.close;
    format.pads_markers = format.pads_markers || row.pads_markers;
    if (row.answer_open.empty()) return;
    format.answer_open = row.answer_open;
    format.frames.emplace_back(row.answer_open);
    format.frames.emplace_back(row.answer_close);
}

}  // namespace

ReplyFormat detect_reply_format(std::string_view template_source) {
    const auto has = [&](std::string_view text) {
        return template_source.find(text) != std::string_view::npos;
    };
    const auto* calls = find_row<CallRow>(kCallForms, template_source);
    ReplyFormat format = calls != nullptr ? calls->make() : ReplyFormat();
    if (!format.think_open.empty()) return format;

    if (const auto* thinking = find_row<ThinkingRow>(kThinkingForms, template_source)) {
        add_thinking(*thinking, format);
    }
    if (has("</assistant>")) format.spelled_end = "</assistant>";
    if (has("replace('/no_think', '')") && has("<TOOLCALL>")) {
        format.think_on_word = "/think";
        format.think_off_word = "/no_think";
    }
    const bool has_json_objects = calls != nullptr && format.call.key_open.empty() &&
                                  format.json_call != JsonCall::kNamed && !format.calls_are_bare;
    const bool is_python = format.call.literals == constraint::Literals::kPython;
    format.omits_calls = (has_json_objects || is_python) && !has("tool_calls");
    return format;
}

ReplyStart find_reply_start(const ReplyFormat& format, std::string_view prompt_text) {
    const std::string_view text = trim_right(prompt_text);
    const auto ends_with = [&](const std::string& marker) {
        return !marker.empty() && text.ends_with(marker);
    };
    if (ends_with(format.think_open)) return ReplyStart::kReasoning;
    if (format.has_headers()) return ReplyStart::kEither;
    const bool is_settled =
        format.think_open.empty() || ends_with(format.think_close) || ends_with(format.answer_open);
    return is_settled ? ReplyStart::kAnswer : ReplyStart::kEither;
}

}  // namespace sparkinfer
