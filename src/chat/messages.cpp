#include "chat/messages.h"

#include <algorithm>
#include <array>

#include "chat/jinja/display.h"
#include "chat/jinja/json_input.h"
#include "chat/jinja/strings.h"
#include "chat/jinja/value.h"
#include "platform/error.h"
#include "text/utf8.h"

namespace sparkinfer {
namespace {

using jinja::Dict;
using jinja::Kind;
using jinja::List;
using jinja::Text;
using jinja::Value;

[[noreturn]] void wrong_shape(std::string_view path, std::string_view wanted, const Value* found) {
    if (found == nullptr) fail(SI_INVALID_ARGUMENT, path, " is missing; it must be ", wanted);
    const char* kind = found->is(Kind::kNone)   ? "null"
                       : found->is(Kind::kBool) ? "a boolean"
                       : found->is_number()     ? "a number"
                       : found->is_string()     ? "a string"
                       : found->has_items()     ? "an array"
                                                : "an object";
    fail(SI_INVALID_ARGUMENT, path, " must be ", wanted, ", not ", kind);
}

const Dict& expect_object(const Value* value, const std::string& path) {
    if (value == nullptr || !value->is(Kind::kDict)) wrong_shape(path, "an object", value);
    return value->as_dict();
}

const List& expect_array(const Value* value, std::string_view path) {
    if (value == nullptr || !value->has_items()) wrong_shape(path, "an array", value);
    return value->as_list();
}

const Text& expect_string(const Value* value, std::string_view path) {
    if (value == nullptr || !value->is_string()) wrong_shape(path, "a string", value);
    return value->as_text();
}

bool is_absent(const Value* value) {
    return value == nullptr || value->is_absent();
}

// Some templates build a control token from the role, as "<|" + role + "|>". So a role is checked,
// and then counts as the template's own text.
Text read_role(std::string_view role, const std::string& path) {
    constexpr std::array<std::string_view, 4> kRoles = {"system", "user", "assistant", "tool"};
    constexpr size_t kMaxQuoted = 40;
    if (role == "developer") return Text("system");  // OpenAI's newer name for it
    if (std::ranges::find(kRoles, role) != kRoles.end()) return Text(role);
    fail(SI_INVALID_ARGUMENT, path, " is \"", role.size() <= kMaxQuoted ? role : "...",
         "\"; it must be system, developer, user, assistant or tool");
}

Text read_content(const Value* content, const std::string& path) {
    if (content != nullptr && content->is_string()) return content->as_text();
    if (content != nullptr && content->is(Kind::kNone)) return {};
    if (content == nullptr || !content->has_items()) {
        wrong_shape(path, "a string, null or an array of text parts", content);
    }
    Text joined;
    size_t index = 0;
    for (const Value& item : content->as_list()) {
        const std::string part_path = concat(path, "[", index++, "]");
        const Dict& part = expect_object(&item, part_path);
        const std::string_view type = expect_string(part.find("type"), part_path + ".type").view();
        if (type != "text") {
            fail(SI_UNSUPPORTED, part_path, " has the type \"", type, "\"; only text is supported");
        }
        joined.append(expect_string(part.find("text"), part_path + ".text"));
    }
    return joined;
}

// OpenAI's shape holds the arguments as JSON text, whereas templates walk over an object.
Value read_arguments(const Value* arguments, const std::string& path) {
    if (is_absent(arguments)) return Dict();
    if (!arguments->is_string()) return expect_object(arguments, path);
    if (jinja::strip(arguments->as_text(), jinja::Side::kBoth, {}).empty()) return Dict();
    const Value parsed = jinja::parse_json(arguments->as_view(), path);
    return expect_object(&parsed, "the JSON in " + path);
}

// A tool or a call has its fields under "function", or in itself. `read` may change them.
Value read_function(const Value& item, const std::string& path,
                    void (*read)(Dict& function, const std::string& path)) {
    Dict outer = expect_object(&item, path);
    const Value* inner = outer.find("function");
    const std::string function_path = inner != nullptr ? path + ".function" : path;
    Dict function = inner != nullptr ? expect_object(inner, function_path) : outer;
    expect_string(function.find("name"), function_path + ".name");
    read(function, function_path);
    if (inner == nullptr) return function;
    outer.set("function", std::move(function));
    return outer;
}

void read_call(Dict& function, const std::string& path) {
    function.set("arguments", read_arguments(function.find("arguments"), path + ".arguments"));
}

void read_tool(Dict& function, const std::string& path) {
    const Value* parameters = function.find("parameters");
    if (!is_absent(parameters)) expect_object(parameters, path + ".parameters");
}

List read_functions(const List& items, const std::string& path,
                    void (*read)(Dict& function, const std::string& path)) {
    List result;
    for (const Value& item : items) {
        result.push_back(read_function(item, concat(path, "[", result.size(), "]"), read));
    }
    return result;
}

Value read_message(const Value& item, const std::string& path) {
    const Dict& source = expect_object(&item, path);
    Dict message;
    // Templates ask whether "tool_calls" is present, so an empty one is left out.
    for (const auto& [key, value] : source.entries()) {
        if (key.as_view() != "tool_calls") {
            message.set(key, value);
        } else if (!value.is_absent() && !expect_array(&value, path + ".tool_calls").empty()) {
            message.set(key, read_functions(value.as_list(), path + ".tool_calls", read_call));
        }
    }
    const Text& role = expect_string(source.find("role"), path + ".role");
    message.set("role", read_role(role.view(), path + ".role"));
    const Value* content = source.find("content");
    const bool only_calls = content == nullptr && message.find("tool_calls") != nullptr;
    message.set("content", only_calls ? Text() : read_content(content, path + ".content"));
    return message;
}

// The array that is the whole document, or its member `name`.
const List& array_in(const Value& root, std::string_view name) {
    return expect_array(root.is(Kind::kDict) ? root.as_dict().find(name) : &root, name);
}

std::shared_ptr<const Value> read_tools(const Value& root) {
    List tools = read_functions(array_in(root, "tools"), "tools", read_tool);
    return tools.empty() ? nullptr : std::make_shared<const Value>(std::move(tools));
}

std::shared_ptr<const Value> finish_messages(List messages) {
    if (messages.empty()) fail(SI_INVALID_ARGUMENT, "the conversation has no messages");
    return std::make_shared<const Value>(std::move(messages));
}

bool is_instruction(const Value& message) {
    const std::string_view role = message.as_dict().find("role")->as_view();
    return role == "system" || role == "developer";
}

}  // namespace

Conversation Conversation::from_messages(std::span<const Message> messages) {
    List given;
    List items;
    for (const Message& source : messages) {
        const std::string path = concat("messages[", items.size(), "]");
        require_utf8(source.role, path + ".role");
        require_utf8(source.content, path + ".content");
        Dict message;
        message.set("role", Text(source.role));
        message.set("content", Text(source.content, true));
        items.push_back(read_message(given.emplace_back(std::move(message)), path));
    }
    Conversation conversation;
    conversation.given_ = std::make_shared<const Value>(std::move(given));
    conversation.messages_ = finish_messages(std::move(items));
    return conversation;
}

Conversation Conversation::from_json(std::string_view json) {
    const Value root = jinja::parse_json(json, "the messages JSON");
    List items;
    for (const Value& item : array_in(root, "messages")) {
        items.push_back(read_message(item, concat("messages[", items.size(), "]")));
    }
    Conversation conversation;
    conversation.messages_ = finish_messages(std::move(items));
    conversation.given_ = std::make_shared<const Value>(array_in(root, "messages"));
    if (root.is(Kind::kDict) && !is_absent(root.as_dict().find("tools"))) {
        conversation.tools_ = read_tools(root);
    }
    return conversation;
}

void Conversation::set_tools(std::string_view json) {
    tools_ = read_tools(jinja::parse_json(json, "the tools JSON"));
}

Conversation Conversation::without(size_t begin, size_t end) const {
    const List& all = messages_->as_list();
    List kept(all.begin(), all.begin() + static_cast<ptrdiff_t>(begin));
    kept.insert(kept.end(), all.begin() + static_cast<ptrdiff_t>(end), all.end());
    Conversation shorter = *this;
    shorter.messages_ = finish_messages(std::move(kept));
    return shorter;
}

Conversation Conversation::one_turn_earlier() const {
    List kept = messages_->as_list();
    for (size_t count = kept.size() - 1; count > 0; --count) {
        if (kept[count - 1].as_dict().find("role")->as_view() == "user") {
            return without(count, kept.size());
        }
    }
    Dict emptied = kept.back().as_dict();
    emptied.set("content", Text());
    kept.back() = std::move(emptied);
    Conversation earlier = *this;
    earlier.messages_ = finish_messages(std::move(kept));
    return earlier;
}

bool Conversation::has_only_instructions() const {
    return std::ranges::all_of(messages_->as_list(), is_instruction);
}

Conversation Conversation::instructions_and(std::string_view text) const {
    const List& all = messages_->as_list();
    List kept(all.begin(), std::ranges::find_if_not(all, is_instruction));
    const Message user{"user", text};
    kept.push_back(from_messages({&user, 1}).messages().as_list().front());
    Conversation opening = *this;
    opening.messages_ = finish_messages(std::move(kept));
    return opening;
}

std::string Conversation::messages_json() const {
    return write_json(*given_);
}

std::string write_json(const Value& value) {
    const jinja::JsonStyle style{
        .indent = {}, .item_separator = Text(", "), .key_separator = Text(": ")};
    return std::string(jinja::to_json(value, style).view());
}

}  // namespace sparkinfer
