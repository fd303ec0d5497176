// Opens a term that is not simple into alternatives, of which a value must meet one.
#pragma once

#include <map>
#include <set>

#include "chat/constraint/schema_texts.h"

namespace sparkinfer::constraint {

struct Alternatives {
    std::vector<Terms> list;
    // Set if some values that fail this schema are missing from the list. An array can fail "items"
    // at any index, for example, but is only made to do so at the first.
    const jinja::Value* narrowed_by = nullptr;
};

// For a "oneOf" and one of its branches: the other branches that its values might fit as well.
using Overlaps = std::map<Branch, std::set<uint32_t>>;

class TermOpener {
public:
    TermOpener(const SchemaDocument& document, SchemaTexts& texts, const Overlaps& overlaps,
               WorkBudget& budget)
        : document_(document), texts_(texts), overlaps_(overlaps), budget_(budget) {}

    // The value also meets `settled`, and so has one of `types`. `depth` counts the terms that were
    // opened to reach this one.
    Alternatives open(const Term& term, const Terms& settled, uint32_t types, uint32_t depth);

private:
    // Checks the schema the first time. Null if it has no "$ref".
    const jinja::Value* target_of(const jinja::Value& schema, uint32_t depth);
    Terms parts_of(const jinja::Value& schema, const jinja::Value* target);
    std::vector<Terms> branches_of(const jinja::Value& schema);
    void fail_combinations(const jinja::Value& schema, std::vector<Terms>& ways);
    void fail_members(const jinja::Value& schema, const Terms& settled, Alternatives& ways);
    Alternatives ways_to_fail(const jinja::Value& schema, const Terms& settled, uint32_t types);

    const SchemaDocument& document_;
    SchemaTexts& texts_;
    const Overlaps& overlaps_;
    WorkBudget& budget_;
    std::map<const jinja::Value*, const jinja::Value*> targets_;
};

}  // namespace sparkinfer::constraint
