#include "chat/constraint/json_rules.h"

#include <algorithm>
#include <ranges>

#include "chat/constraint/number_rule.h"
#include "chat/constraint/regex.h"
#include "chat/constraint/set_rule.h"
#include "chat/constraint/text_rules.h"
#include "chat/constraint/unique_arrays.h"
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

std::vector<JsonRules::Member> JsonRules::usable_members(const ObjectShape& object,
                                                         bool has_others) const {
    const auto [min, max] = object.count;
    std::vector<Member> members;
    uint32_t later = has_others ? 1 : 0, later_required = 0;
    for (const Property& property : std::views::reverse(object.properties)) {
        if (!shapes_.choices[property.value].satisfiable) continue;
        const Guard take{.below = max - later_required, .adds = 1};
        members.push_back({property,
                           object.count == Length{} ? Guard{} : take,
                           {.at_least = min - std::min(min, later)}});
        ++later;
        later_required += property.required ? 1 : 0;
    }
    return members;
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
    if (const auto* string = std::get_if<StringShape>(&form)) return add_text(*string, true);
    if (const auto* range = std::get_if<NumberRange>(&form)) {
        return find_or_make(numbers_, *range,
                            [&] { return add_number_rule(grammar_, *range, budget_); });
    }
    return find_or_make(containers_, id, [&] {
        const auto* array = std::get_if<ArrayShape>(&form);
        if (!array) return add_object(std::get<ObjectShape>(form));
        return grammar_.add_read(
            '[', array->needs_unique_items() ? add_unique_array(*array) : add_items(*array));
    });
}

void JsonRules::finish() {
    while (!unfinished_.empty()) {
        const ChoiceId id = unfinished_.back();
        unfinished_.pop_back();
        const StateId start = choices_.at(id);
        for (const ShapeId shape : shapes_.usable_shapes(id)) {
            if (const auto* constant = std::get_if<ConstantShape>(&shapes_.shapes[shape].form)) {
                grammar_[spell(start, spelling_of(*constant->value))].ends = true;
            } else {
                grammar_.link(start, {start_of_shape(shape)});
            }
        }
    }
}

StateId JsonRules::add_text(const StringShape& string, bool quoted) {
    return find_or_make(strings_, std::tuple(string.texts, string.length, quoted), [&] {
        if (!string.texts) {
            return (quoted ? add_string_rule : add_bare_text_rule)(grammar_, string.length,
                                                                   forbidden_);
        }
        if (forbidden_.empty())
            return add_set_rule(grammar_, *string.texts, string.length.max, quoted);
        const TextSet texts = string.texts->without(texts_containing(forbidden_, budget_), budget_);
        if (!texts.has_text_within(string.length.max)) {
            fail(SI_UNSUPPORTED, "a tool's schema needs a string that holds ", forbidden_,
                 ", which ends an argument in this model's calls");
        }
        return add_set_rule(grammar_, texts, string.length.max, quoted);
    });
}

// The counter holds the items so far.
StateId JsonRules::add_items(const ArrayShape& array) {
    uint32_t max = array.length.max;
    for (uint32_t i = 0; i < max && i <= array.prefix.size(); ++i) {
        if (!shapes_.choices[array.item(i)].satisfiable) max = i;
    }
    const Guard enough{.at_least = array.length.min};
    const StateId bracket = grammar_.add_read(']', grammar_.add_end());
    const StateId close = grammar_.add_call(space_, bracket);

    StateId item = grammar_.add_state();
    grammar_.link(item, {bracket, kNoState, {.at_least = array.length.min, .below = 1}});
    const StateId start = grammar_.add_call(space_, item);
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

// Each value has one spelling here, so that items can be compared as text.
StateId JsonRules::add_canonical_item(ChoiceId id) {
    const StateId start = grammar_.add_state();
    const std::vector<ShapeId> usable = shapes_.usable_shapes(id);
    for (const jinja::Value* constant : distinct_constants(shapes_, usable, budget_))
        grammar_[spell(start, spelling_of(*constant))].ends = true;
    for (const ShapeId shape : usable) {
        const auto& form = shapes_.shapes[shape].form;
        if (const auto* given = std::get_if<StringShape>(&form)) {
            StringShape string = *given;
            if (!string.texts)
                string.texts = share(TextSet::of_length({string.length.min}, budget_));
            grammar_.link(start, {add_text(string, true)});
        } else if (std::holds_alternative<NumberRange>(form)) {
            grammar_.link(start, {start_of_shape(shape)});
        }
    }
    return start;
}

// It shares no state with the rest of the grammar, so that a cursor's state shows where it is.
StateId JsonRules::add_unique_array(const ArrayShape& array) {
    const auto first = static_cast<StateId>(grammar_.size());
    JsonRules inner(grammar_, shapes_, forbidden_);
    inner.budget_ = budget_;
    inner.choices_[array.rest] = inner.add_canonical_item(array.rest);
    const StateId start = inner.add_items(array);
    budget_ = inner.budget_;
    grammar_.mark_unique_array(first);
    return start;
}

StateId JsonRules::add_other_key(const ObjectShape& object, const OtherMembers& others) {
    if (others.keys || object.properties.empty()) return add_text({{}, others.keys}, true);
    std::vector<std::string_view> names;
    for (const Property& property : object.properties) names.push_back(property.name);
    TextSet keys = TextSet::everything().without(TextSet::of(names, budget_), budget_);
    return add_text({{}, share(std::move(keys))}, true);
}

// Built from the last property back. `member` reads one of the properties from there on, and
// `after` is the state once the one before them is written. The counter holds the members so far.
StateId JsonRules::add_object(const ObjectShape& object) {
    const auto [min, max] = object.count;
    const StateId brace = grammar_.add_read('}', grammar_.add_end());
    const StateId close = grammar_.add_call(space_, brace);
    bool may_close = true;
    const auto add_comma_before = [&](StateId member) {
        const StateId after =
            grammar_.add_read(',', grammar_.add_call(space_, member), {.below = object.count.max});
        if (may_close) grammar_.link(after, {close, kNoState, {.at_least = object.count.min}});
        return after;
    };

    StateId member = kNoState;
    StateId after = close;
    for (const OtherMembers& others : object.others) {
        if (!shapes_.is_written(others)) continue;
        if (member == kNoState) after = add_comma_before(member = grammar_.add_state());
        // Such keys may repeat, so the first of them must already make up the count.
        const Guard last_needed{min - std::min(min, 1U), max, object.count == Length{} ? 0U : 1U};
        grammar_.link(member, {add_member_value(others.value, after), add_other_key(object, others),
                               last_needed});
    }
    for (const Member& each : usable_members(object, member != kNoState)) {
        const StateId key = grammar_.add_state(), here = grammar_.add_state();
        grammar_.link(spell(key, spelling_of(jinja::Text(each.name))),
                      {add_member_value(each.value, after)});
        grammar_.link(here, {key, kNoState, each.take});
        if (!each.required && member != kNoState)
            grammar_.link(here, {member, kNoState, each.skip});
        may_close = may_close && !each.required;
        after = add_comma_before(member = here);
    }

    const StateId first = grammar_.add_state();
    if (member != kNoState) grammar_.link(first, {member});
    if (may_close && min == 0) grammar_.link(first, {brace});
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
