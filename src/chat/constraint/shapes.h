// A schema with its references and combinations worked out: each value is one of a few shapes.
#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "chat/constraint/decimal.h"
#include "chat/constraint/grammar.h"
#include "chat/constraint/schema_document.h"

namespace sparkinfer::constraint {

using ChoiceId = uint32_t;
using ShapeId = uint32_t;

struct ConstantShape {
    const jinja::Value* value;  // neither an array nor an object
};

struct StringShape {
    Length length;
};

struct ArrayShape {
    std::vector<ChoiceId> prefix;
    ChoiceId rest = 0;
    Length length;

    [[nodiscard]] ChoiceId item(size_t index) const {
        return index < prefix.size() ? prefix[index] : rest;
    }
};

struct Property {
    std::string_view name;
    ChoiceId value;
    bool required;
};

struct ObjectShape {
    std::vector<Property> properties;
    ChoiceId others = 0;
    // False if the schema lists properties and merely says nothing against others.
    bool invites_others = false;
};

struct Shape {
    std::variant<ConstantShape, StringShape, NumberRange, ArrayShape, ObjectShape> form;
    // Valid only because a schema with no "type" speaks of another type.
    bool incidental = false;
    bool satisfiable = false;
};

// The values that may stand at one place.
struct Choice {
    std::vector<ShapeId> shapes;
    const jinja::Value* schema = nullptr;  // for errors; null if anything goes
    bool satisfiable = false;
};

struct OneOf {
    const jinja::Value* schema;
    std::vector<ChoiceId> branches;
};

// Points into its document's values.
struct Shapes {
    static constexpr ChoiceId kRoot = 0;

    std::vector<Choice> choices;
    std::vector<Shape> shapes;
    std::vector<OneOf> one_ofs;  // read as anyOf, which is right if no two branches overlap
};

// Stops a schema whose combinations multiply.
class WorkBudget {
public:
    explicit WorkBudget(const SchemaDocument& document) : document_(document) {}
    void spend(size_t steps);

private:
    const SchemaDocument& document_;
    size_t spent_ = 0;
};

// Fails unless the schema can be both satisfied and enforced.
Shapes read_shapes(const SchemaDocument& document);

}  // namespace sparkinfer::constraint
