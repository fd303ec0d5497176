// The arrays and the objects that some terms allow.
#pragma once

#include "chat/constraint/schema_texts.h"

namespace sparkinfer::constraint {

// What a container needs for its items, keys and values.
class PartReader {
public:
    PartReader(const SchemaDocument& of_document, SchemaTexts& its_texts, WorkBudget& its_budget)
        : document(of_document), texts(its_texts), budget(its_budget) {}

    // The choice's shapes are made later.
    virtual ChoiceId choice_for(Terms terms) = 0;
    // These are made at once, and are only strings and their constants.
    virtual std::vector<Shape> strings_for(Terms terms) = 0;

    const SchemaDocument& document;
    SchemaTexts& texts;
    WorkBudget& budget;

protected:
    ~PartReader() = default;
};

ArrayShape make_array(const Terms& terms, PartReader& parts);
ObjectShape make_object(const Terms& terms, PartReader& parts);

}  // namespace sparkinfer::constraint
