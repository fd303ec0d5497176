#include "chat/call_heads.h"

#include <algorithm>

#include "chat/blanks.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

std::string without_blanks(std::string_view text, size_t most_bytes) {
    std::string kept;
    for (const char byte : text) {
        if (kept.size() == most_bytes) break;
        if (kBlanks.find(byte) == std::string_view::npos) kept += byte;
    }
    return kept;
}

}  // namespace

CallHeads::CallHeads(const ReplyFormat& format, std::span<const constraint::Tool> tools) {
    const constraint::CallForm& form = format.call;
    if (format.json_call == JsonCall::kNamed) {
        for (const constraint::Tool& tool : tools) {
            add(concat(form.call_open, tool.name, form.name_close));
            if (!format.id_open.empty()) add(concat(form.call_open, tool.name, format.id_open));
        }
    } else if (format.json_call == JsonCall::kList) {
        add(format.call_start + "[{");
        if (!format.inner_start.empty()) add(format.inner_start + "[{");
    } else if (form.key_open.empty()) {
        // The fields of a JSON call may come in any order.
        add(format.call_start + (format.calls_are_bare ? "\"" : "{"));
    } else if (form.names_are_attributes) {
        add(form.call_open);
    } else {
        const std::string& close = format.inner_end.empty() ? format.call_end : format.inner_end;
        for (const constraint::Tool& tool : tools) {
            for (const std::string& next : {form.key_open, close}) {
                const std::string rest = concat(tool.name, form.name_close, next);
                add(form.call_open + rest);
                if (!format.inner_start.empty()) add(format.inner_start + rest);
            }
        }
    }
}

void CallHeads::add(std::string_view head) {
    longest_ = std::max(longest_, heads_.emplace_back(without_blanks(head, head.size())).size());
}

CallHeads::Verdict CallHeads::judge(std::string_view text) const {
    const std::string start = without_blanks(text, longest_);
    Verdict verdict = Verdict::kMention;
    for (const std::string& head : heads_) {
        if (start.starts_with(head)) return Verdict::kCall;
        if (head.starts_with(start)) verdict = Verdict::kUndecided;
    }
    return verdict;
}

}  // namespace sparkinfer
