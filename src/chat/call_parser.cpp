#include "chat/call_parser.h"

#include <algorithm>
#include <optional>

#include "chat/argument_types.h"
#include "chat/blanks.h"
#include "chat/call_literals.h"
#include "chat/constraint/literal_rules.h"
#include "chat/control_marks.h"
#include "chat/messages.h"

namespace sparkinfer {
namespace {

using constraint::Tool;
using jinja::Dict;
using jinja::Kind;
using jinja::Value;
using State = ParsedCall::State;

constexpr size_t kNowhere = std::string_view::npos;

const Tool* find_tool(std::span<const Tool> tools, std::string_view name) {
    const auto found = std::ranges::find(tools, name, &Tool::name);
    return found != tools.end() ? &*found : nullptr;
}

Value parameters_of(const Tool* tool) {
    return tool != nullptr ? tool->parameters : Value();
}

ParsedCall call_with_object(std::string name, Value arguments, const Tool* tool) {
    if (arguments.is_string()) arguments = try_parse_json(arguments.as_view());
    if (!arguments.is(Kind::kDict) || name.empty()) return {};
    Dict typed;
    for (const auto& [key, value] : arguments.as_dict().entries()) {
        typed.set(key, type_json_argument(parameters_of(tool), key.as_view(), value));
    }
    return {State::kWhole, std::move(name), write_json(typed)};
}

void scan_json(std::string_view text, JsonScan& scan) {
    for (; scan.offset < text.size() && !scan.is_broken; ++scan.offset) {
        const char byte = text[scan.offset];
        if (byte == '"') {
            scan.is_in_string = !scan.is_in_string;
        } else if (!scan.is_in_string) {
            scan.depth += static_cast<int>(byte == '{') - static_cast<int>(byte == '}');
        } else if (byte == '\\') {
            ++scan.offset;
        } else if (byte == '\n') {
            scan.is_broken = true;
        }
    }
}

// Whether the end marker that follows or ends `text` lies inside the JSON.
bool is_unfinished(std::string_view text, bool ends_with_own_bracket, JsonScan& scan) {
    scan_json(text, scan);
    return !scan.is_broken && (scan.is_in_string || (ends_with_own_bracket && scan.depth > 0));
}

ParsedCall read_json_call(const Value& call, const ReplyFormat& format,
                          std::span<const Tool> tools) {
    if (!call.is(Kind::kDict)) return {};
    const Dict& fields = call.as_dict();
    const Value* name = fields.find("name");
    if (name == nullptr || !name->is_string()) return {};
    const Tool* tool = find_tool(tools, name->as_view());
    const Value* arguments = fields.find("arguments");
    if (arguments == nullptr) arguments = fields.find("parameters");
    // Only its name and shape tell a bare call from an answer in JSON.
    if (format.calls_are_bare && (tool == nullptr || arguments == nullptr)) return {};
    // Other fields may be the arguments, misplaced.
    if (arguments == nullptr && fields.size() > 1) return {};
    const bool has_none = arguments == nullptr || arguments->is_absent();
    return call_with_object(std::string(name->as_view()), has_none ? Dict() : *arguments, tool);
}

ParsedCall parse_json_call(std::string_view text, const ReplyFormat& format,
                           std::span<const Tool> tools, JsonScan& scan) {
    if (!format.calls_are_bare) {
        text.remove_prefix(format.call_start.size());
        text.remove_suffix(format.call_end.size());
    }
    if (is_unfinished(text, format.calls_are_bare, scan)) return {State::kUnfinished};
    if (scan.is_broken) return {};
    return read_json_call(try_parse_json(spell_controls(text)), format, tools);
}

std::vector<ParsedCall> parse_json_list(std::string_view text, const ReplyFormat& format,
                                        std::span<const Tool> tools, JsonScan& scan) {
    text.remove_prefix(format.call_start.size());
    const bool ends_with_bracket = format.call_end == "]";
    if (!ends_with_bracket) text.remove_suffix(format.call_end.size());
    if (is_unfinished(text, ends_with_bracket, scan)) return {{State::kUnfinished}};
    const Value list = try_parse_json(spell_controls(text));
    if (!list.has_items() || list.as_list().empty()) return {ParsedCall()};
    std::vector<ParsedCall> calls;
    for (const Value& call : list.as_list()) {
        calls.push_back(read_json_call(call, format, tools));
        if (calls.back().state != State::kWhole) return {ParsedCall()};
    }
    return calls;
}

// Moves past `marker` if it comes next. Its white space stands for any or none, and a digit for any
// number.
bool skip(std::string_view& text, std::string_view marker) {
    constexpr std::string_view kDigits = "0123456789";
    std::string_view rest = trim_left(text);
    for (const char expected : trim(marker)) {
        if (kBlanks.find(expected) != kNowhere) {
            rest = trim_left(rest);
        } else if (kDigits.find(expected) != kNowhere) {
            rest = trim_left(rest, kDigits);
        } else if (rest.starts_with(expected)) {
            rest.remove_prefix(1);
        } else {
            return false;
        }
    }
    text = rest;
    return true;
}

bool comes_next(std::string_view text, std::string_view marker) {
    return skip(text, marker);
}

ParsedCall parse_named_call(std::string_view text, const ReplyFormat& format,
                            std::span<const Tool> tools, JsonScan& scan) {
    const constraint::CallForm& form = format.call;
    const std::string_view name_close = trim(form.name_close);
    if (!skip(text, form.call_open)) return {};
    const size_t head_length = text.find(name_close);
    if (head_length == kNowhere) return {};
    std::string_view head = text.substr(0, head_length);
    if (!format.id_open.empty()) head = head.substr(0, head.find(format.id_open));
    const std::string name = spell_controls(trim(head));
    // Text that mentions the marker may come before the real call.
    if (name.find('\n') != kNowhere || head.find(format.call_start) != kNowhere) return {};
    text.remove_prefix(head_length + name_close.size());

    if (is_unfinished(text, form.call_close.empty(), scan)) return {State::kUnfinished};
    const size_t length = text.rfind('}') + 1;
    std::string_view rest = text.substr(length);
    if (!skip(rest, form.call_close) || !rest.empty()) return {};
    return call_with_object(name, try_parse_json(spell_controls(text.substr(0, length))),
                            find_tool(tools, name));
}

std::vector<ParsedCall> parse_literal_calls(std::string_view text, const ReplyFormat& format,
                                            std::span<const Tool> tools) {
    const constraint::CallForm& form = format.call;
    const bool is_list = form.literals == constraint::Literals::kPython;
    if (!skip(text, form.call_open)) return {ParsedCall()};
    std::vector<ParsedCall> calls;
    do {
        const size_t length = text.find(form.name_close);
        const std::string name(trim(text.substr(0, length)));
        if (length == kNowhere || !constraint::is_word(name)) return {ParsedCall()};
        const LiteralArguments arguments = read_literal_arguments(text.substr(length), form);
        if (arguments.ends_in_string) return {{State::kUnfinished}};
        calls.push_back(
            call_with_object(name, try_parse_json(arguments.json), find_tool(tools, name)));
        if (calls.back().state != State::kWhole) return {ParsedCall()};
        text = arguments.rest;
    } while (is_list && skip(text, ",") && !comes_next(text, "]"));
    if (is_list && !skip(text, "]")) return {ParsedCall()};
    if (!skip(text, format.call_end) || !text.empty()) return {ParsedCall()};
    return calls;
}

std::string unescape_attribute(std::string_view text) {
    std::string plain;
    while (!text.empty()) {
        const bool is_quote = text.starts_with("&quot;");
        plain += is_quote ? '"' : text.front();
        text.remove_prefix(is_quote ? 6 : text.starts_with("&amp;") ? 5 : 1);
    }
    return plain;
}

class TaggedCall {
public:
    TaggedCall(std::string_view text, const ReplyFormat& format)
        : text_(text), format_(format), form_(format.call) {}

    ParsedCall parse(std::span<const Tool> tools) {
        if (!skip(text_, form_.call_open)) return {};
        text_ = trim_left(text_);
        const std::string name_ends = form_.name_close.substr(0, 1) + "<\n" + kControlOpen;
        const std::optional<std::string> name =
            read_name(text_.find_first_of(name_ends), form_.name_close);
        if (!name || name->empty()) return {};
        const Tool* tool = find_tool(tools, *name);
        if (!format_.json_open.empty() && skip(text_, format_.json_open)) {
            return read_object(*name, tool);
        }
        const Tool unknown{*name, {}};
        Dict arguments;
        while (skip(text_, form_.key_open)) {
            const State state = read_argument(tool != nullptr ? *tool : unknown, arguments);
            if (state != State::kWhole) return {state};
        }
        if (!is_closed()) return {};
        return {State::kWhole, *name, write_json(arguments)};
    }

private:
    bool is_closed() { return skip(text_, form_.call_close) && text_.empty(); }

    std::optional<std::string> read_name(size_t length, std::string_view close) {
        if (length == kNowhere) return std::nullopt;
        const std::string name = spell_controls(trim(text_.substr(0, length)));
        text_.remove_prefix(length);
        if (!skip(text_, close) || name.find('\n') != kNowhere) return std::nullopt;
        return form_.names_are_attributes ? unescape_attribute(name) : name;
    }

    std::optional<std::string> read_name(std::string_view close) {
        return read_name(text_.find(close.substr(0, close.find_first_of(kBlanks))), close);
    }

    ParsedCall read_object(const std::string& name, const Tool* tool) {
        const size_t length = text_.rfind(format_.json_close);
        if (length == kNowhere) return {};
        const Value arguments = try_parse_json(spell_controls(text_.substr(0, length)));
        text_.remove_prefix(length + format_.json_close.size());
        return is_closed() ? call_with_object(name, arguments, tool) : ParsedCall();
    }

    State read_argument(const Tool& tool, Dict& arguments) {
        const std::optional<std::string> key = read_name(form_.key_close);
        const std::optional<std::string> type =
            form_.type_close.empty() ? "" : read_name(form_.type_close);
        if (!key || !type) return State::kMalformed;

        const std::string_view close = trim(form_.value_close);
        const size_t length = find_value_end(close);
        std::string_view value = text_.substr(0, length);
        if (runs_into_next_call(value)) return State::kMalformed;
        if (length == kNowhere) return State::kUnfinished;
        text_.remove_prefix(length + close.size());
        if (form_.key_close.ends_with('\n') && value.starts_with('\n')) value.remove_prefix(1);
        if (form_.value_close.starts_with('\n') && value.ends_with('\n')) value.remove_suffix(1);
        arguments.set(*key, type_tagged_argument(tool, *key, spell_controls(value), *type));
        return State::kWhole;
    }

    // Values are not escaped, so a closing marker counts only if the call goes on after it.
    [[nodiscard]] size_t find_value_end(std::string_view close) const {
        size_t at = text_.find(close);
        for (; at != kNowhere; at = text_.find(close, at + 1)) {
            const std::string_view rest = text_.substr(at + close.size());
            if (comes_next(rest, form_.key_open) || comes_next(rest, form_.call_close) ||
                comes_next(rest, format_.call_end)) {
                break;
            }
        }
        return at;
    }

    [[nodiscard]] bool runs_into_next_call(std::string_view value) const {
        const std::string& end = format_.call_end;
        for (size_t at = value.find(end); at != kNowhere; at = value.find(end, at + 1)) {
            if (comes_next(value.substr(at + end.size()), format_.call_start)) return true;
        }
        return false;
    }

    std::string_view text_;  // what is still to be read
    const ReplyFormat& format_;
    const constraint::CallForm& form_;
};

}  // namespace

std::vector<ParsedCall> parse_calls(std::string_view text, const ReplyFormat& format,
                                    std::span<const Tool> tools, JsonScan& scan) {
    if (!format.call.key_open.empty()) return {TaggedCall(text, format).parse(tools)};
    if (format.call.literals != constraint::Literals::kNone) {
        return parse_literal_calls(text, format, tools);
    }
    if (format.json_call == JsonCall::kList) return parse_json_list(text, format, tools, scan);
    if (format.json_call == JsonCall::kNamed) return {parse_named_call(text, format, tools, scan)};
    return {parse_json_call(text, format, tools, scan)};
}

std::string add_opener(std::string_view text, const ReplyFormat& format) {
    text.remove_prefix(format.inner_start.size());
    return (format.json_call == JsonCall::kList ? format.call_start : format.call.call_open) +
           std::string(text);
}

std::string add_outer_markers(std::string_view text, const ReplyFormat& format) {
    if (format.json_call == JsonCall::kList) return add_opener(text, format);
    text.remove_suffix(format.inner_end.size());
    return add_opener(text, format) + format.call.call_close;
}

}  // namespace sparkinfer
