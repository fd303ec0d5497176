#include "chat/call_history.h"

#include <algorithm>
#include <functional>
#include <span>
#include <utility>

#include "chat/jinja/display.h"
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
    const Dict& function = function_of(call);
    Dict object;
    for (const std::string_view key : {"name", "arguments"}) object.set(key, *function.find(key));
    return object;
}

std::string write_python_calls(const List& calls) {
    std::string text;
    for (const Value& call : calls) {
        const Dict& function = function_of(call);
        text.append(text.empty() ? "" : ", ").append(function.find("name")->as_view()).append("(");
        const char* separator = "";
        for (const auto& [key, value] : function.find("arguments")->as_dict().entries()) {
            text.append(std::exchange(separator, ", ")).append(key.as_view()).append("=");
            text.append(jinja::to_repr(value).view());
        }
        text += ')';
    }
    return text;
}

// Only the markers count as the template's own text.
void append_calls(Text& content, const List& calls, const ReplyFormat& format) {
    if (format.call.literals == constraint::Literals::kPython) {
        content.append(format.call.call_open);
        content.append(write_python_calls(calls), /*literal=*/true);
        content.append("]" + format.call_end);
        return;
    }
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

bool has_role(const Value& message, std::string_view role) {
    return message.as_dict().find("role")->as_view() == role;
}

// gpt-oss's template refuses a message with calls, text and thinking, and Gemma 4's ends the turn
// after such a text. Both drop the thinking of earlier turns, so there the text stays instead.
void place_text(Dict& message, bool is_in_last_turn) {
    const Text content = message.find("content")->as_text();
    if (content.empty()) return;
    Text thinking;
    if (is_in_last_turn) {
        const Value* given = message.find("reasoning_content");
        if (given != nullptr && given->is_string()) thinking = given->as_text();
        if (!thinking.empty()) thinking.append("\n\n");
        thinking.append(content);
        message.set("content", Text());
    }
    for (const std::string_view key : {"reasoning_content", "reasoning", "thinking"}) {
        message.set(key, thinking);
    }
}

// A result that names none of the calls answers the one at its own place.
size_t find_call(const List& calls, std::span<const Value> results, size_t result) {
    const Value* wanted = results[result].as_dict().find("tool_call_id");
    const auto found = std::ranges::find_if(calls, [&](const Value& call) {
        const Value* id = call.as_dict().find("id");
        return wanted != nullptr && id != nullptr && write_json(*id) == write_json(*wanted);
    });
    return found != calls.end() ? static_cast<size_t>(found - calls.begin())
                                : std::min(result, calls.size() - 1);
}

void add_with_results_inside(Dict message, std::span<const Value> results, List& messages) {
    const List& calls = message.find("tool_calls")->as_list();
    List responses;
    for (size_t i = 0; i < results.size(); ++i) {
        Dict response;
        response.set("name", *function_of(calls[find_call(calls, results, i)]).find("name"));
        response.set("response", *results[i].as_dict().find("content"));
        responses.emplace_back(std::move(response));
    }
    if (!responses.empty()) message.set("tool_responses", std::move(responses));
    messages.emplace_back(std::move(message));
}

void add_call_by_call(Dict message, std::span<const Value> results, List& messages) {
    const List calls = message.find("tool_calls")->as_list();
    std::vector<List> results_of(calls.size());
    for (size_t i = 0; i < results.size(); ++i) {
        results_of[find_call(calls, results, i)].push_back(results[i]);
    }
    for (size_t i = 0; i < calls.size(); ++i) {
        message.set("tool_calls", List{calls[i]});
        messages.emplace_back(message);
        messages.insert(messages.end(), results_of[i].begin(), results_of[i].end());
        for (const std::string_view key : {"content", "thinking"}) message.set(key, Text());
    }
}

}  // namespace

const Dict& function_of(const Value& entry) {
    const Value* inner = entry.as_dict().find("function");
    return (inner != nullptr ? *inner : entry).as_dict();
}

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
    if (format.call_id_length == 0 && !format.omits_calls && !format.omits_text) return messages;
    const List& given = messages.as_list();
    const auto is_users = [](const Value& message) { return has_role(message, "user"); };
    const auto is_result = [](const Value& message) { return has_role(message, "tool"); };
    const auto last_turn = std::find_if(given.rbegin(), given.rend(), is_users).base();
    List fitted;
    for (auto next = given.begin(); next != given.end();) {
        const bool is_in_last_turn = next >= last_turn;
        Dict message = fit_message((next++)->as_dict(), format);
        const bool has_calls = message.find("tool_calls") != nullptr;
        if (has_calls && format.omits_text) place_text(message, is_in_last_turn);
        if (!has_calls || format.result_place == ResultPlace::kAfterMessage) {
            fitted.emplace_back(std::move(message));
            continue;
        }
        const std::span<const Value> results(next, std::find_if_not(next, given.end(), is_result));
        next += std::ssize(results);
        if (format.result_place == ResultPlace::kInMessage) {
            add_with_results_inside(std::move(message), results, fitted);
        } else {
            add_call_by_call(std::move(message), results, fitted);
        }
    }
    return fitted;
}

Value fit_tools(const Value& tools, const ReplyFormat& format) {
    if (!format.needs_full_tools) return tools;
    List fitted;
    for (const Value& tool : tools.as_list()) {
        Dict function = function_of(tool);
        const Value* description = function.find("description");
        if (description == nullptr || description->is_absent()) function.set("description", Text());
        Dict outer;
        outer.set("type", Text("function"));
        outer.set("function", std::move(function));
        fitted.emplace_back(std::move(outer));
    }
    return fitted;
}

}  // namespace sparkinfer
