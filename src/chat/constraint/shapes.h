// A schema with its references and combinations worked out: each value is one of a few shapes.
#pragma once

#include <map>
#include <string_view>
#include <variant>
#include <vector>

#include "chat/constraint/decimal.h"
#include "chat/constraint/schema_document.h"
#include "chat/constraint/text_set.h"

namespace sparkinfer::constraint {

using ChoiceId = uint32_t;
using ShapeId = uint32_t;

struct ConstantShape {
    const jinja::Value* value;  // neither an array nor an object
};

struct StringShape {
    Length length;
    SharedTexts texts = {};  // If it is set, it holds no text that is too short.
    bool is_subset = false;  // The schema allows further texts, as with a format.
};

struct ArrayShape {
    std::vector<ChoiceId> prefix;
    ChoiceId rest = 0;
    Length length;
    const jinja::Value* unique_by = nullptr;  // the schema that asks for unique items, if any

    [[nodiscard]] bool needs_unique_items() const { return unique_by != nullptr && length.max > 1; }
    [[nodiscard]] ChoiceId item(size_t index) const {
        return index < prefix.size() ? prefix[index] : rest;
    }
};

struct Property {
    std::string_view name;
    ChoiceId value;
    bool required;
    bool is_only_tag = false;  // Replies always have it, but a valid value need not.
};

// Members that no schema lists by name, and that have the same schemas.
struct OtherMembers {
    SharedTexts keys;  // The listed names may be among them, but do not count.
    ChoiceId value;
    // False if the schema lists properties and merely says nothing against these.
    bool is_invited;
};

struct ObjectShape {
    std::vector<Property> properties;
    std::vector<OtherMembers> others;  // Their keys are disjoint, and no further key is allowed.
    Length count;
    bool is_subset = false;  // The schema allows further keys, since they have a format.

    // Null if the schema allows no such key.
    [[nodiscard]] const OtherMembers* others_with(std::string_view key) const;
    [[nodiscard]] std::optional<ChoiceId> value_of(std::string_view key) const;
};

// A branch of a schema's "oneOf".
using Branch = std::pair<const jinja::Value*, uint32_t>;

struct Shape {
    std::variant<ConstantShape, StringShape, NumberRange, ArrayShape, ObjectShape> form;
    // Valid only because a schema with no "type" speaks of another type.
    bool incidental = false;
    std::vector<Branch> branches = {};  // that led to it
    bool satisfiable = false;
};

// The values that may stand at one place.
struct Choice {
    std::vector<ShapeId> shapes;
    const jinja::Value* schema = nullptr;       // for errors; null if anything goes
    const jinja::Value* narrowed_by = nullptr;  // as in Alternatives
    bool satisfiable = false;
};

// Points into its document's values.
struct Shapes {
    static constexpr ChoiceId kRoot = 0;

    std::vector<Choice> choices;
    std::vector<Shape> shapes;
    std::map<const jinja::Value*, std::vector<ChoiceId>> one_ofs;  // each branch by itself

    // The shapes that a reply may use.
    [[nodiscard]] std::vector<ShapeId> usable_shapes(ChoiceId id) const;
    [[nodiscard]] bool is_written(const OtherMembers& others) const {
        return others.is_invited && choices[others.value].satisfiable;
    }
};

// Fails unless the schema can be both satisfied and enforced.
Shapes read_shapes(const SchemaDocument& document);

}  // namespace sparkinfer::constraint
