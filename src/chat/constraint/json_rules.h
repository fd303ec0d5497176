// Turns a schema's shapes into the rules that spell them as JSON.
#pragma once

#include <map>
#include <string>

#include "chat/constraint/grammar.h"
#include "chat/constraint/shapes.h"

namespace sparkinfer::constraint {

// A scalar as JSON.
std::string spelling_of(const jinja::Value& scalar);

// A state that reads the white space that may start a reply, and goes on at `next`.
StateId add_leading_space(Grammar& grammar, StateId next);

class JsonRules {
public:
    // No string or key will hold `forbidden`, as text_rules.h describes it.
    JsonRules(Grammar& grammar, const Shapes& shapes, std::string_view forbidden = {});

    // Each gives a rule's first state, and takes what is satisfiable.
    StateId rule_for_choice(ChoiceId id);
    StateId rule_for_shape(ShapeId id);  // but not a constant

    // A string of a tool's argument, which has neither quotes nor escapes.
    StateId rule_for_bare_text(const StringShape& string) { return add_text(string, false); }

    // A property that a reply may use. Its guards count the members, so that the object can always
    // be finished with an allowed number of them.
    struct Member : Property {
        Guard take, skip;
    };
    // The last comes first. `has_others` says whether members that are not listed may follow.
    [[nodiscard]] std::vector<Member> usable_members(const ObjectShape& object,
                                                     bool has_others) const;

    // Grammar::extend, for a text from the schema.
    StateId spell(StateId from, std::string_view text);

private:
    // These two leave the parts' rules for `finish`, so that nothing recurses.
    StateId start_of_choice(ChoiceId id);
    StateId start_of_shape(ShapeId id);
    void finish();

    StateId add_text(const StringShape& string, bool quoted);
    StateId add_items(const ArrayShape& array);         // from after the opening bracket
    StateId add_unique_array(const ArrayShape& array);  // the same for unique items
    StateId add_canonical_item(ChoiceId id);
    StateId add_other_key(const ObjectShape& object, const OtherMembers& others);
    StateId add_object(const ObjectShape& object);
    StateId add_member_value(ChoiceId value, StateId next);

    Grammar& grammar_;
    const Shapes& shapes_;
    std::string_view forbidden_;
    WorkBudget budget_{"the schema"};
    StateId space_;
    std::map<ChoiceId, StateId> choices_;
    std::vector<ChoiceId> unfinished_;
    std::map<ShapeId, StateId> containers_;
    std::map<std::tuple<SharedTexts, Length, bool>, StateId> strings_;
    std::map<NumberRange, StateId> numbers_;
};

}  // namespace sparkinfer::constraint
