#include "chat/constraint/json_rules.h"

#include <algorithm>

#include "chat/constraint/number_rule.h"
#include "chat/constraint/text_rules.h"
#include "chat/jinja/display.h"

namespace sparkinfer::constraint {
namespace {

constexpr uint32_t kMaxIndent = 32;
constexpr uint32_t kMaxLeadingSpace = 4;

// Nothing, a space, or a new line and its indent. More would let a model stall.
StateId add_space_rule(Grammar& grammar) {
    const StateId indent = grammar.add_end();
    const Guard counted{.below = kMaxIndent, .adds = 1};
    grammar[indent].edges = {{' ', ' ', indent, counted}, {'\t', '\t', indent, counted}};
    const StateId end = grammar.add_end();
    const StateId start = grammar.add_end();
    grammar[start].edges = {{' ', ' ', end}, {'\n', '\n', indent}};
    return start;
}

template <class Key, class Make>
StateId find_or_make(std::map<Key, StateId>& known, const Key& key, const Make& make) {
    const auto entry = known.find(key);
    return entry != known.end() ? entry->second : known.emplace(key, make()).first->second;
}

}  // namespace

std::string spelling_of(const jinja::Value& scalar) {
    return std::string(jinja::to_json(scalar, {}).view());
}

StateId add_leading_space(Grammar& grammar, StateId next) {
    const StateId space = grammar.add_end();
    const Guard counted{.below = kMaxLeadingSpace, .adds = 1};
    grammar[space].edges = {{' ', ' ', space, counted}, {'\n', '\n', space, counted}};
    return grammar.add_call(space, next);
}

JsonRules::JsonRules(Grammar& grammar, const Shapes& shapes, std::string_view forbidden)
    : grammar_(grammar), shapes_(shapes), forbidden_(forbidden), space_(add_space_rule(grammar)) {}

StateId JsonRules::rule_for_choice(ChoiceId id) {
    const StateId start = start_of_choice(id);
    finish();
    return start;
}

StateId JsonRules::rule_for_shape(ShapeId id) {
    const StateId start = start_of_shape(id);
    finish();
    return start;
}

std::vector<ShapeId> JsonRules::usable_shapes(ChoiceId id) const {
    std::vector<ShapeId> meant;
    std::vector<ShapeId> incidental;
    for (const ShapeId shape_id : shapes_.choices[id].shapes) {
        const Shape& shape = shapes_.shapes[shape_id];
        if (shape.satisfiable) (shape.incidental ? incidental : meant).push_back(shape_id);
    }
    return meant.empty() ? incidental : meant;
}

std::vector<Property> JsonRules::usable_properties(const ObjectShape& object) const {
    std::vector<Property> usable = object.properties;
    std::erase_if(usable, [this](const Property& property) {
        return !shapes_.choices[property.value].satisfiable;
    });
    return usable;
}

StateId JsonRules::spell(StateId from, std::string_view text) {
    if (!forbidden_.empty() && text.find(forbidden_) != std::string_view::npos) {
        fail(SI_UNSUPPORTED, "a tool's schema has the text ", text, ", but ", forbidden_,
             " ends an argument in this model's calls");
    }
    return grammar_.extend(from, text);
}

StateId JsonRules::start_of_choice(ChoiceId id) {
    return find_or_make(choices_, id, [&] {
        unfinished_.push_back(id);
        return grammar_.add_state();
    });
}

StateId JsonRules::start_of_shape(ShapeId id) {
    const auto& form = shapes_.shapes[id].form;
    if (const auto* string = std::get_if<StringShape>(&form)) {
        return find_or_make(strings_, string->length,
                            [&] { return add_string_rule(grammar_, string->length, forbidden_); });
    }
    if (const auto* range = std::get_if<NumberRange>(&form)) {
        return find_or_make(numbers_, *range, [&] { return add_number_rule(grammar_, *range); });
    }
    return find_or_make(containers_, id, [&] {
        const auto* array = std::get_if<ArrayShape>(&form);
        return array ? add_array(*array) : add_object(std::get<ObjectShape>(form));
    });
}

void JsonRules::finish() {
    while (!unfinished_.empty()) {
        const ChoiceId id = unfinished_.back();
        unfinished_.pop_back();
        const StateId start = choices_.at(id);
        for (const ShapeId shape : usable_shapes(id)) {
            if (const auto* constant = std::get_if<ConstantShape>(&shapes_.shapes[shape].form)) {
                grammar_[spell(start, spelling_of(*constant->value))].ends = true;
            } else {
                grammar_.link(start, {start_of_shape(shape)});
            }
        }
    }
}

// The counter holds the items so far.
StateId JsonRules::add_array(const ArrayShape& array) {
    uint32_t max = array.length.max;
    for (uint32_t i = 0; i < max && i <= array.prefix.size(); ++i) {
        if (!shapes_.choices[array.item(i)].satisfiable) max = i;
    }
    const Guard enough{.at_least = array.length.min};
    const StateId bracket = grammar_.add_read(']', grammar_.add_end());
    const StateId close = grammar_.add_call(space_, bracket);

    StateId item = grammar_.add_state();
    grammar_.link(item, {bracket, kNoState, {.at_least = array.length.min, .below = 1}});
    const StateId start = grammar_.add_read('[', grammar_.add_call(space_, item));
    for (uint32_t i = 0; i < max && i <= array.prefix.size(); ++i) {
        const StateId next = i < array.prefix.size() ? grammar_.add_state() : item;
        const StateId after =
            grammar_.add_read(',', grammar_.add_call(space_, next), {.below = max});
        grammar_.link(after, {close, kNoState, enough});
        grammar_.link(item, {after, start_of_choice(array.item(i)), {.adds = 1}});
        item = next;
    }
    return start;
}

// Built from the last property back. `member` reads one of the properties from there on, and
// `after` is the state once the one before them is written.
StateId JsonRules::add_object(const ObjectShape& object) {
    const StateId brace = grammar_.add_read('}', grammar_.add_end());
    const StateId close = grammar_.add_call(space_, brace);
    bool may_close = true;
    const auto add_comma_before = [&](StateId member) {
        const StateId after = grammar_.add_read(',', grammar_.add_call(space_, member));
        if (may_close) grammar_.link(after, {close});
        return after;
    };

    StateId member = kNoState;
    StateId after = close;
    if (object.invites_others && shapes_.choices[object.others].satisfiable) {
        std::vector<std::string_view> names;
        for (const Property& property : object.properties) names.push_back(property.name);
        member = grammar_.add_state();
        after = add_comma_before(member);
        grammar_.link(member, {add_member_value(object.others, after),
                               add_other_key_rule(grammar_, names, forbidden_)});
    }
    const std::vector<Property> properties = usable_properties(object);
    for (auto property = properties.rbegin(); property != properties.rend(); ++property) {
        const StateId key = grammar_.add_state();
        grammar_.link(spell(key, spelling_of(jinja::Text(property->name))),
                      {add_member_value(property->value, after)});
        if (!property->required && member != kNoState) grammar_.link(key, {member});
        may_close = may_close && !property->required;
        member = key;
        after = add_comma_before(member);
    }

    const StateId first = grammar_.add_state();
    if (member != kNoState) grammar_.link(first, {member});
    if (may_close) grammar_.link(first, {brace});
    return grammar_.add_read('{', grammar_.add_call(space_, first));
}

// From the colon on.
StateId JsonRules::add_member_value(ChoiceId value, StateId next) {
    const StateId call = grammar_.add_call(start_of_choice(value), next);
    const StateId space = grammar_.add_read(' ', call);
    grammar_.link(space, {call});
    return grammar_.add_read(':', space);
}

}  // namespace sparkinfer::constraint
