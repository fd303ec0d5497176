#include "chat/transcript.h"

#include "chat/blanks.h"
#include "chat/jinja/json_input.h"
#include "chat/jinja/value.h"
#include "chat/messages.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

using jinja::Dict;
using jinja::Text;

Dict describe_call(const Event& call) {
    Dict function;
    function.set("name", Text(call.tool_name));
    function.set("arguments", Text(call.text));
    Dict entry;
    entry.set("id", Text(call.tool_call_id));
    entry.set("type", Text("function"));
    entry.set("function", std::move(function));
    return entry;
}

Dict with_reply(Dict message, std::string_view content, std::string_view reasoning,
                std::span<const Event> calls) {
    message.set("content", Text(content));
    if (!reasoning.empty()) message.set("reasoning_content", Text(reasoning));
    jinja::List described;
    for (const Event& call : calls) described.emplace_back(describe_call(call));
    if (!described.empty()) message.set("tool_calls", std::move(described));
    return message;
}

}  // namespace

void Transcript::record(const Event& event) {
    if (event.kind == EventKind::kText) content_ += event.text;
    if (event.kind == EventKind::kReasoning) reasoning_ += event.text;
    if (event.kind == EventKind::kToolCall) calls_.push_back(event);
}

bool Transcript::has_recorded() const {
    return !content_.empty() || !reasoning_.empty() || !calls_.empty();
}

void Transcript::keep_reply() {
    if (json_ == "[]") return;
    if (!continued_) {
        Dict message;
        message.set("role", Text("assistant"));
        json_.insert(json_.size() - 1,
                     concat(", ", write_json(with_reply(message, content_, reasoning_, calls_))));
        return;
    }
    auto [reasoning, content, has_answer] = *continued_;
    std::string& open_text = has_answer ? content : reasoning;
    if (!calls_.empty()) open_text.resize(open_text.size() - calls_.front().reclaimed_bytes);
    const bool was_padding = !has_answer && reasoning_.empty() && !content_.empty();
    if (was_padding) reasoning = trim_right(reasoning, "\n");
    jinja::List messages = jinja::parse_json(json_, "the chat's messages").as_list();
    messages.back() =
        with_reply(messages.back().as_dict(), content + content_, reasoning + reasoning_, calls_);
    json_ = write_json(std::move(messages));
}

}  // namespace sparkinfer
