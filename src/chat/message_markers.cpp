#include "chat/message_markers.h"

#include "text/markers.h"

namespace sparkinfer {
namespace {

using jinja::Value;

Value admit_in_value(const Value& value, const Tokenizer& tokenizer) {
    if (value.is_string()) return admit_in_text(value.as_text(), tokenizer);
    if (value.has_items()) {
        jinja::List items;
        for (const Value& item : value.as_list()) items.push_back(admit_in_value(item, tokenizer));
        return items;
    }
    if (!value.is(jinja::Kind::kDict)) return value;
    jinja::Dict fields;
    for (const auto& [key, field] : value.as_dict().entries()) {
        fields.set(key, admit_in_value(field, tokenizer));
    }
    return fields;
}

}  // namespace

jinja::Text admit_in_text(const jinja::Text& text, const Tokenizer& tokenizer) {
    jinja::Text admitted;
    size_t done = 0;
    for (const std::string_view spelling : find_bracketed_names(text.view())) {
        const auto at = static_cast<size_t>(spelling.data() - text.view().data());
        if (at < done) continue;
        const std::optional<int32_t> token = tokenizer.find(spelling);
        if (!token || tokenizer.is_control(*token)) continue;
        admitted.append(text, done, at);
        admitted.append(spelling);
        done = at + spelling.size();
    }
    admitted.append(text, done, text.size());
    return admitted;
}

Value admit_markers(const Value& messages, const Tokenizer& tokenizer) {
    jinja::List admitted;
    for (const Value& message : messages.as_list()) {
        const std::string_view role = message.as_dict().find("role")->as_view();
        const bool admits = role == "system" || role == "assistant";
        admitted.push_back(admits ? admit_in_value(message, tokenizer) : message);
    }
    return admitted;
}

}  // namespace sparkinfer
