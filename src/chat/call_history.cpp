#include "chat/call_history.h"

#include <functional>

#include "chat/messages.h"

namespace sparkinfer {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Text;
using jinja::Value;

constexpr std::string_view kIdCharacters =
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

Dict with_fitted_id(Dict object, std::string_view key, const ReplyFormat& format) {
    if (const Value* id = object.find(key); id != nullptr && id->is_string()) {
        object.set(key, Text(fit_call_id(id->as_view(), format), /*literal=*/true));
    }
    return object;
}

Dict name_and_arguments(const Value& call) {
    const Value* inner = call.as_dict().find("function");
    const Dict& function = (inner != nullptr ? *inner : call).as_dict();
    Dict object;
    for (const std::string_view key : {"name", "arguments"}) object.set(key, *function.find(key));
    return object;
}

// Only the markers count as the template's own text.
void append_calls(Text& content, const List& calls, const ReplyFormat& format) {
    List objects;
    for (const Value& call : calls) objects.emplace_back(name_and_arguments(call));
    if (format.json_call == JsonCall::kList) {
        content.append(format.call_start);
        content.append(write_json(std::move(objects)), /*literal=*/true);
        return;
    }
    for (const Value& object : objects) {
        if (!content.empty()) content.append("\n");
        content.append(format.call_start + "\n");
        content.append(write_json(object), /*literal=*/true);
        content.append("\n" + format.call_end);
    }
}

Dict fit_message(const Dict& given, const ReplyFormat& format) {
    Dict message = with_fitted_id(given, "tool_call_id", format);
    const Value* calls = given.find("tool_calls");
    if (calls == nullptr) return message;
    List fitted;
    for (const Value& call : calls->as_list()) {
        fitted.emplace_back(with_fitted_id(call.as_dict(), "id", format));
    }
    if (format.omits_calls) {
        Text content = given.find("content")->as_text();
        append_calls(content, fitted, format);
        message.set("content", std::move(content));
    }
    message.set("tool_calls", std::move(fitted));
    return message;
}

}  // namespace

std::string fit_call_id(std::string_view id, const ReplyFormat& format) {
    const size_t length = format.call_id_length;
    if (length == 0 ||
        (id.size() == length && id.find_first_not_of(kIdCharacters) == std::string_view::npos)) {
        return std::string(id);
    }
    std::string fitted;
    for (size_t rest = std::hash<std::string_view>()(id); fitted.size() < length;
         rest /= kIdCharacters.size()) {
        fitted += kIdCharacters[rest % kIdCharacters.size()];
    }
    return fitted;
}

Value fit_calls(const Value& messages, const ReplyFormat& format) {
    if (format.call_id_length == 0 && !format.omits_calls) return messages;
    List fitted;
    for (const Value& message : messages.as_list()) {
        fitted.emplace_back(fit_message(message.as_dict(), format));
    }
    return fitted;
}

}  // namespace sparkinfer
