#include "chat/constraint/call_rules.h"

#include <algorithm>

#include "chat/blanks.h"
#include "chat/constraint/json_rules.h"
#include "chat/constraint/literal_rules.h"
#include "chat/jinja/json_input.h"

namespace sparkinfer::constraint {
namespace {

using Symbols = std::vector<Symbol>;

Symbols symbols_of(std::string_view text, const Tokenizer& tokenizer) {
    Symbols symbols;
    const auto take_bytes = [&](size_t count) {
        for (const char byte : text.substr(0, count)) {
            symbols.push_back(static_cast<unsigned char>(byte));
        }
    };
    for (const int32_t id : tokenizer.encode(text, {.parse_control = true})) {
        if (!tokenizer.is_control(id)) continue;
        const std::string_view spelling = tokenizer.token_bytes(id);
        const size_t at = text.find(spelling);
        if (at == std::string_view::npos) continue;  // the token for unknown characters
        if (tokenizer.is_end(id)) {
            fail(SI_UNSUPPORTED, "a tool cannot be required: this model's calls hold ", spelling,
                 ", which ends a reply");
        }
        take_bytes(at);
        symbols.push_back(kFirstControlSymbol + static_cast<Symbol>(id));
        text.remove_prefix(at + spelling.size());
    }
    take_bytes(text.size());
    return symbols;
}

// What a value must not hold: nothing if a control token ends it, as text cannot spell one.
std::string closing_tag(const Symbols& value_close) {
    const auto is_control = [](Symbol symbol) { return symbol >= kFirstControlSymbol; };
    const auto is_visible = [](Symbol symbol) { return symbol > ' ' && symbol < 0x7F; };
    if (!value_close.empty() && is_control(value_close.front())) return {};
    std::string tag;
    if (!value_close.empty() && (group_of(value_close.front()) & kPlainGroups) == 0) {
        auto symbol = std::ranges::find_if(value_close, [](Symbol next) { return next > ' '; });
        if (symbol != value_close.end() && is_control(*symbol)) return {};
        for (; symbol != value_close.end() && is_visible(*symbol); ++symbol) {
            tag += static_cast<char>(*symbol);
        }
    }
    if (!tag.starts_with('<')) {
        fail(SI_UNSUPPORTED, "a tool cannot be required: this model's arguments end with neither ",
             "a tag nor a control token");
    }
    return tag.substr(0, tag.find('<', 1));
}

std::string_view type_name_of(const Shape& shape) {
    if (const auto* constant = std::get_if<ConstantShape>(&shape.form)) {
        const jinja::Value& value = *constant->value;
        if (value.is_string()) return "string";
        if (is_json_number(value)) return "number";
        return value.is_absent() ? "null" : "boolean";
    }
    if (std::holds_alternative<StringShape>(shape.form)) return "string";
    if (std::holds_alternative<NumberRange>(shape.form)) return "number";
    return std::holds_alternative<ArrayShape>(shape.form) ? "array" : "object";
}

class CallRules {
public:
    CallRules(Grammar& grammar, const CallForm& form, const Tokenizer& tokenizer)
        : grammar_(grammar),
          is_tagged_(!form.key_open.empty()),
          names_are_attributes_(form.names_are_attributes),
          names_are_words_(form.names_are_words),
          literals_(form.literals),
          name_close_(symbols_of(form.name_close, tokenizer)),
          key_open_(symbols_of(form.key_open, tokenizer)),
          key_close_(symbols_of(form.key_close, tokenizer)),
          type_close_(symbols_of(form.type_close, tokenizer)),
          value_close_(symbols_of(form.value_close, tokenizer)),
          quote_(symbols_of(form.string_quote, tokenizer)),
          forbidden_(is_tagged_ || !quote_.empty() ? closing_tag(is_tagged_ ? value_close_ : quote_)
                                                   : ""),
          start_(grammar.add_state()),
          name_(extend(start_, symbols_of(form.call_open, tokenizer))),
          close_(grammar.add_state()) {
        grammar_[extend(close_, symbols_of(form.call_close, tokenizer))].ends = true;
    }

    [[nodiscard]] StateId start() const { return start_; }

    void add(const Tool& tool) {
        if (tool.name.empty()) fail(SI_INVALID_ARGUMENT, "a tool's name is empty");
        const jinja::Value schema = tool.parameters.is_absent()
                                        ? jinja::parse_json(R"({"properties": {}})", "a schema")
                                        : tool.parameters;
        const SchemaDocument document(schema, concat("the schema of the tool \"", tool.name, '"'));
        const Shapes shapes = read_shapes(document);
        JsonRules json(grammar_, shapes, forbidden_);
        LiteralRules literal(grammar_, shapes, json, literals_, quote_);
        const StateId arguments = extend(grammar_.extend(name_, escaped(tool.name)), name_close_);
        bool has_object = false;
        for (const ShapeId id : shapes.usable_shapes(Shapes::kRoot)) {
            const auto* object = std::get_if<ObjectShape>(&shapes.shapes[id].form);
            if (!object) continue;
            has_object = true;
            if (!is_tagged_ && literals_ == Literals::kNone) {
                grammar_.link(arguments, {close_, json.rule_for_shape(id)});
                continue;
            }
            if (json.usable_members(*object, false).size() < object->count.min) {
                fail(SI_UNSUPPORTED,
                     R"(a tool's "minProperties" cannot be enforced: this model's )",
                     "calls have only the arguments that the schema lists");
            }
            grammar_.link(arguments, {is_tagged_ ? add_arguments(*object, shapes, json)
                                                 : literal.add_arguments(*object, close_)});
        }
        if (!has_object) fail(SI_INVALID_ARGUMENT, document.what(), " must allow an object");
    }

private:
    StateId extend(StateId from, const Symbols& symbols) {
        return extend_by(grammar_, from, symbols);
    }

    [[nodiscard]] std::string escaped(std::string_view name) const {
        if (names_are_words_ && !is_word(name)) {
            fail(SI_UNSUPPORTED, "this model's calls cannot spell the name ",
                 spelling_of(jinja::Text(name)),
                 ": it has a blank, a bracket, a quote, a backslash, a comma or an equals sign");
        }
        if (!is_tagged_ && !names_are_attributes_) {
            const std::string quoted = spelling_of(jinja::Text(name));
            return quoted.substr(1, quoted.size() - 2);
        }
        // Tags have no escapes, so the call would not read back.
        if (name.find_first_of("<>\n") != std::string_view::npos || trim(name) != name) {
            fail(SI_UNSUPPORTED, "this model's calls cannot spell the name ",
                 spelling_of(jinja::Text(name)),
                 ": it has an angle bracket, a line break, or a blank at an end");
        }
        std::string text;
        for (const char byte : name) {
            if (names_are_attributes_ && (byte == '&' || byte == '"')) {
                text += byte == '&' ? "&amp;" : "&quot;";
            } else {
                text += byte;
            }
        }
        return text;
    }

    StateId add_arguments(const ObjectShape& object, const Shapes& shapes, JsonRules& json) {
        StateId rest = close_;
        for (const JsonRules::Member& member : json.usable_members(object, false)) {
            const StateId value_end = grammar_.add_state();
            grammar_.link(extend(value_end, value_close_), {rest});
            const StateId opening = grammar_.add_state(), argument = grammar_.add_state();
            const StateId key = json.spell(extend(opening, key_open_), escaped(member.name));
            const StateId value = extend(key, key_close_);
            for (const ShapeId id : shapes.usable_shapes(member.value)) {
                add_value(value, value_end, id, shapes.shapes[id], json);
            }
            grammar_.link(argument, {opening, kNoState, member.take});
            if (!member.required) grammar_.link(argument, {rest, kNoState, member.skip});
            rest = argument;
        }
        return rest;
    }

    void add_value(StateId from, StateId to, ShapeId id, const Shape& shape, JsonRules& json) {
        if (!type_close_.empty()) {
            from = extend(grammar_.extend(from, type_name_of(shape)), type_close_);
        }
        if (const auto* constant = std::get_if<ConstantShape>(&shape.form)) {
            const jinja::Value& value = *constant->value;
            const std::string text =
                value.is_string() ? std::string(value.as_view()) : spelling_of(value);
            grammar_.link(json.spell(from, text), {to});
        } else if (const auto* string = std::get_if<StringShape>(&shape.form)) {
            grammar_.link(from, {to, json.rule_for_bare_text(*string)});
        } else {
            grammar_.link(from, {to, json.rule_for_shape(id)});
        }
    }

    Grammar& grammar_;
    bool is_tagged_;
    bool names_are_attributes_;
    bool names_are_words_;
    Literals literals_;
    Symbols name_close_;
    Symbols key_open_;
    Symbols key_close_;
    Symbols type_close_;
    Symbols value_close_;
    Symbols quote_;
    std::string forbidden_;
    StateId start_;
    StateId name_;
    StateId close_;
};

}  // namespace

StateId add_call_rule(Grammar& grammar, std::span<const Tool> tools, const CallForm& form,
                      const Tokenizer& tokenizer) {
    if (tools.empty()) fail(SI_INVALID_ARGUMENT, "a tool is required, but there are no tools");
    CallRules rules(grammar, form, tokenizer);
    for (const Tool& tool : tools) rules.add(tool);
    return rules.start();
}

StateId add_opening(Grammar& grammar, std::string_view text, const Tokenizer& tokenizer,
                    StateId next) {
    if (text.empty()) return next;
    const StateId start = grammar.add_state();
    grammar.link(extend_by(grammar, start, symbols_of(text, tokenizer)), {next});
    return start;
}

}  // namespace sparkinfer::constraint
