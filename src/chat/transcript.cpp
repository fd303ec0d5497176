#include "chat/transcript.h"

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
    Dict message;
    message.set("role", Text("assistant"));
    message.set("content", Text(content_));
    if (!reasoning_.empty()) message.set("reasoning_content", Text(reasoning_));
    jinja::List calls;
    for (const Event& call : calls_) calls.emplace_back(describe_call(call));
    if (!calls.empty()) message.set("tool_calls", std::move(calls));
    json_.insert(json_.size() - 1, concat(", ", write_json(message)));
}

}  // namespace sparkinfer
