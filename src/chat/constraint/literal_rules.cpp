#include "chat/constraint/literal_rules.h"

#include <algorithm>

#include "chat/jinja/display.h"

namespace sparkinfer::constraint {
namespace {

// Gemma 4's template shows keys sorted without regard to case, and so its models write them so.
bool comes_before(const Property& first, const Property& second) {
    const auto folded = [](char byte) {
        return static_cast<uint8_t>(byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte);
    };
    return std::ranges::lexicographical_compare(first.name, second.name, {}, folded, folded);
}

}  // namespace

StateId extend_by(Grammar& grammar, StateId from, std::span<const Symbol> symbols) {
    for (const Symbol symbol : symbols) from = grammar.extend(from, symbol);
    return from;
}

bool is_word(std::string_view name) {
    constexpr std::string_view kPunctuation = R"(<>(){}[],="'\)";
    return !name.empty() && std::ranges::none_of(name, [&](char byte) {
        return static_cast<uint8_t>(byte) <= ' ' ||
               kPunctuation.find(byte) != std::string_view::npos;
    });
}

LiteralRules::LiteralRules(Grammar& grammar, const Shapes& shapes, JsonRules& json,
                           Literals literals, std::span<const Symbol> quote)
    : grammar_(grammar),
      shapes_(shapes),
      json_(json),
      is_python_(literals == Literals::kPython),
      quote_(quote) {}

StateId LiteralRules::add_arguments(const ObjectShape& object, StateId next) {
    const StateId start = add_members(object, next);
    while (!unfinished_.empty()) {
        const ChoiceId choice = unfinished_.back();
        unfinished_.pop_back();
        for (const ShapeId id : shapes_.usable_shapes(choice)) add_shape(choices_.at(choice), id);
    }
    return start;
}

StateId LiteralRules::start_of_choice(ChoiceId id) {
    const auto [entry, is_new] = choices_.try_emplace(id);
    if (is_new) {
        entry->second = grammar_.add_state();
        unfinished_.push_back(id);
    }
    return entry->second;
}

void LiteralRules::add_shape(StateId start, ShapeId id) {
    const auto& form = shapes_.shapes[id].form;
    const auto* string = std::get_if<StringShape>(&form);
    const auto* array = std::get_if<ArrayShape>(&form);
    const auto* object = std::get_if<ObjectShape>(&form);
    if (const auto* constant = std::get_if<ConstantShape>(&form)) {
        grammar_[spell_constant(start, *constant->value)].ends = true;
    } else if (string != nullptr && !is_python_) {
        const StateId closing = grammar_.add_state();
        grammar_[spell_quote(closing)].ends = true;
        const StateId text = json_.rule_for_bare_text(*string);
        grammar_.link(spell_quote(start), {closing, text});
    } else if (array != nullptr && is_plain(*array)) {
        grammar_.link(start, {add_array(*array)});
    } else if (object != nullptr && is_plain(*object)) {
        const StateId members = add_members(*object, grammar_.add_read('}', grammar_.add_end()));
        grammar_.link(start, {grammar_.add_read('{', members)});
    } else {
        grammar_.link(start, {json_.rule_for_shape(id)});
    }
}

// Built from the last member back. `first` reads the members from there on if none came before
// them, and `later` if one did.
StateId LiteralRules::add_members(ObjectShape object, StateId next) {
    if (!is_python_) std::ranges::stable_sort(object.properties, comes_before);
    StateId first = next, later = next;
    for (const JsonRules::Member& member : json_.usable_members(object, false)) {
        const StateId key = grammar_.add_state();
        const bool is_bare =
            is_word(member.name) && member.name.find(':') == std::string_view::npos;
        const StateId key_end = is_bare ? grammar_.extend(key, member.name)
                                        : spell_constant(key, jinja::Text(member.name));
        const StateId value = start_of_choice(member.value);
        grammar_.link(grammar_.extend(key_end, is_python_ ? "=" : ":"), {later, value});

        const StateId comma = grammar_.add_state();
        grammar_.link(grammar_.extend(comma, is_python_ ? ", " : ","), {key});
        const auto take_or_skip = [&](StateId taken, StateId skipped) {
            const StateId fork = grammar_.add_state();
            grammar_.link(fork, {taken, kNoState, member.take});
            if (!member.required) grammar_.link(fork, {skipped, kNoState, member.skip});
            return fork;
        };
        first = take_or_skip(key, first);
        later = take_or_skip(comma, later);
    }
    return first;
}

// The counter holds the items so far.
StateId LiteralRules::add_array(const ArrayShape& array) {
    const StateId bracket = grammar_.add_read(']', grammar_.add_end());
    const StateId item = grammar_.add_state(), inside = grammar_.add_state();
    const StateId after = grammar_.add_read(',', item, {.below = array.length.max});
    grammar_.link(item, {after, start_of_choice(array.rest), {.adds = 1}});
    grammar_.link(inside, {item});
    for (const StateId from : {inside, after}) {
        grammar_.link(from, {bracket, kNoState, {.at_least = array.length.min}});
    }
    return grammar_.add_read('[', inside);
}

bool LiteralRules::is_plain(const ArrayShape& array) const {
    return !is_python_ && array.prefix.empty() && !array.needs_unique_items() &&
           array.length.max > 0 && shapes_.choices[array.rest].satisfiable;
}

bool LiteralRules::is_plain(const ObjectShape& object) const {
    const auto is_written = [&](const OtherMembers& others) { return shapes_.is_written(others); };
    return !is_python_ && std::ranges::none_of(object.others, is_written) &&
           json_.usable_members(object, false).size() >= object.count.min;
}

StateId LiteralRules::spell_constant(StateId from, const jinja::Value& value) {
    if (value.is_string() && !is_python_) {
        return spell_quote(json_.spell(spell_quote(from), value.as_view()));
    }
    const bool is_keyword = is_python_ && (value.is_absent() || value.is(jinja::Kind::kBool));
    return json_.spell(from,
                       is_keyword ? std::string(jinja::to_repr(value).view()) : spelling_of(value));
}

}  // namespace sparkinfer::constraint
