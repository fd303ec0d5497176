// The rules that spell a call's arguments in Python's literals, or in Gemma 4's.
#pragma once

#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "chat/constraint/constraint.h"
#include "chat/constraint/json_rules.h"

namespace sparkinfer::constraint {

// Grammar::extend, for a marker that may have control tokens.
StateId extend_by(Grammar& grammar, StateId from, std::span<const Symbol> symbols);

// Whether a name reads back from a call that has it without quotes.
bool is_word(std::string_view name);

// The parser of these calls also reads JSON, so the rarer values are left to `json`: tuples, arrays
// of unique items, objects with unlisted keys, and in Python's form all strings and containers.
class LiteralRules {
public:
    // `quote` is the form's `string_quote`.
    LiteralRules(Grammar& grammar, const Shapes& shapes, JsonRules& json, Literals literals,
                 std::span<const Symbol> quote);

    // A state that reads the members without their brackets, and goes on at `next`.
    StateId add_arguments(const ObjectShape& object, StateId next);

private:
    StateId start_of_choice(ChoiceId id);  // leaves its rule for `add_arguments` to finish
    void add_shape(StateId start, ShapeId id);
    StateId add_members(ObjectShape object, StateId next);
    StateId add_array(const ArrayShape& array);
    [[nodiscard]] bool is_plain(const ArrayShape& array) const;
    [[nodiscard]] bool is_plain(const ObjectShape& object) const;
    StateId spell_constant(StateId from, const jinja::Value& value);
    StateId spell_quote(StateId from) { return extend_by(grammar_, from, quote_); }

    Grammar& grammar_;
    const Shapes& shapes_;
    JsonRules& json_;
    bool is_python_;
    std::span<const Symbol> quote_;
    std::map<ChoiceId, StateId> choices_;
    std::vector<ChoiceId> unfinished_;
};

}  // namespace sparkinfer::constraint
