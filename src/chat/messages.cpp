#include "chat/messages.h"

#include <algorithm>
#include <array>

#include "chat/jinja/display.h"
#include "chat/jinja/json_input.h"
#include "chat/jinja/strings.h"
#include "chat/jinja/value.h"
#include "formats/name_list.h"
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
        if (type != "text" && type != "refusal") {
            fail(SI_UNSUPPORTED, part_path, " has the type \"", type, "\"; only text is supported");
        }
        joined.append(expect_string(part.find(type), concat(part_path, ".", type)));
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
    const Value* type = outer.find("type");
    if (!is_absent(type) && expect_string(type, path + ".type").view() != "function") {
        fail(SI_UNSUPPORTED, path, " has the type \"", type->as_view(),
             "\"; only functions are supported");
    }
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
    if (!is_absent(parameters)) {
        expect_object(parameters, path + ".parameters");
        return;
    }
    // Other APIs name the schema otherwise, and such a tool would seem to take no arguments.
    for (const auto& [key, value] : function.entries()) {
        if (!value.is(Kind::kDict) || is_listed(key.as_view(), "return cache_control")) continue;
        fail(SI_INVALID_ARGUMENT, path, ".", key.as_view(),
             " is not read; a tool has the schema of its arguments in \"parameters\"");
    }
}

List read_functions(const List& items, const std::string& path,
                    void (*read)(Dict& function, const std::string& path)) {
    List result;
    for (const Value& item : items) {
        result.push_back(read_function(item, concat(path, "[", result.size(), "]"), read));
    }
    return result;
}

// Clients write every field that they know, with null or nothing in those that they do not use.
bool has_field(const Dict& object, std::string_view name) {
    const Value* value = object.find(name);
    return value != nullptr && value->is_true();
}

// A message may have fields of the application's own. But these hold content that would be lost.
void refuse_lost_content(const Dict& message, const std::string& path) {
    for (const std::string_view name : {"audio", "images"}) {
        if (has_field(message, name))
            fail(SI_UNSUPPORTED, path, ".", name, " cannot be used; only text is supported");
    }
    if (has_field(message, "function_call"))
        fail(SI_UNSUPPORTED, path, ".function_call is not read; give the call in \"tool_calls\"");
}

// Gives a field that is missing or empty the text that a client has put under another name.
void take_from_alias(Dict& message, std::string_view name, std::string_view alias) {
    if (!has_field(message, name) && has_field(message, alias) && message.find(alias)->is_string())
        message.set(name, *message.find(alias));
}

Value read_message(const Value& item, const std::string& path) {
    const Dict& source = expect_object(&item, path);
    refuse_lost_content(source, path);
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
    take_from_alias(message, "reasoning_content", "reasoning");
    take_from_alias(message, "reasoning_content", "thinking");
    // Some templates read it under this name.
    take_from_alias(message, "thinking", "reasoning_content");
    take_from_alias(message, "content", "refusal");
    const Value* content = message.find("content");
    const bool only_calls = content == nullptr && message.find("tool_calls") != nullptr;
    message.set("content", only_calls ? Text() : read_content(content, path + ".content"));
    return message;
}

// A whole request may stand where its messages or tools are wanted. Its settings would then be
// lost.
void refuse_settings(const Value& root) {
    constexpr std::string_view kHarmless =
        "messages tools model user metadata store stream stream_options service_tier "
        "safety_identifier prompt_cache_*";
    if (!root.is(Kind::kDict)) return;
    for (const auto& [key, value] : root.as_dict().entries()) {
        if (value.is_absent() || is_listed(key.as_view(), kHarmless)) continue;
        fail(SI_UNSUPPORTED, "the field \"", key.as_view(),
             "\" is not read from the JSON, which gives only \"messages\" and \"tools\"; ",
             "remove it, and give it as a setting of the request");
    }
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
    return message.as_dict().find("role")->as_view() == "system";
}

// Many templates write only the first system message, or refuse a second one.
List join_instructions(List messages) {
    const auto end = std::ranges::find_if_not(messages, is_instruction);
    if (end - messages.begin() < 2) return messages;
    Dict joined;
    Text content;
    for (const Value& message : std::span(messages.begin(), end)) {
        for (const auto& [key, value] : message.as_dict().entries()) joined.set(key, value);
        const Text& part = message.as_dict().find("content")->as_text();
        if (!content.empty() && !part.empty()) content.append("\n\n", /*literal=*/true);
        content.append(part);
    }
    joined.set("content", std::move(content));
    *messages.erase(messages.begin(), end - 1) = std::move(joined);
    return messages;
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
    conversation.messages_ = finish_messages(join_instructions(std::move(items)));
    return conversation;
}

Conversation Conversation::from_json(std::string_view json) {
    const Value root = jinja::parse_json(json, "the messages JSON");
    List items;
    for (const Value& item : array_in(root, "messages")) {
        items.push_back(read_message(item, concat("messages[", items.size(), "]")));
    }
    Conversation conversation;
    conversation.messages_ = finish_messages(join_instructions(std::move(items)));
    refuse_settings(root);
    conversation.given_ = std::make_shared<const Value>(array_in(root, "messages"));
    if (root.is(Kind::kDict) && !is_absent(root.as_dict().find("tools"))) {
        conversation.tools_ = read_tools(root);
    }
    return conversation;
}

void Conversation::set_tools(std::string_view json) {
    const Value root = jinja::parse_json(json, "the tools JSON");
    tools_ = read_tools(root);
    refuse_settings(root);
}

Conversation Conversation::without(size_t begin, size_t end) const {
    const List& all = messages_->as_list();
    List kept(all.begin(), all.begin() + static_cast<ptrdiff_t>(begin));
    kept.insert(kept.end(), all.begin() + static_cast<ptrdiff_t>(end), all.end());
    Conversation shorter = *this;
    shorter.messages_ = finish_messages(std::move(kept));
    return shorter;
}

Conversation Conversation::with_ending(std::string_view text) const {
    List kept = messages_->as_list();
    Dict last = kept.back().as_dict();
    Text content = last.find("content")->as_text();
    content.append(text, /*literal=*/true);
    last.set("content", std::move(content));
    kept.back() = std::move(last);
    Conversation longer = *this;
    longer.messages_ = finish_messages(std::move(kept));
    return longer;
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

Value read_variables(std::string_view json) {
    Value variables = jinja::parse_json(json, "the template variables");
    expect_object(&variables, "the template variables");
    return variables;
}

std::string write_json(const Value& value) {
    const jinja::JsonStyle style{
        .indent = {}, .item_separator = Text(", "), .key_separator = Text(": ")};
    return std::string(jinja::to_json(value, style).view());
}

}  // namespace sparkinfer
