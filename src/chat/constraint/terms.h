// The conditions that a schema is broken into, and what each says about a value's parts.
#pragma once

#include <span>
#include <vector>

#include "chat/constraint/grammar.h"
#include "chat/constraint/schema_document.h"

namespace sparkinfer::constraint {

// What a term says of a value. As in JSON Schema, one about members or items holds for any value of
// another type.
enum class Role : uint8_t {
    // These stand for alternatives, which alternatives.h lists.
    kSchema,      // It fits the schema.
    kFailed,      // It does not fit the schema.
    kAnyOf,       // It fits a schema of the list.
    kEnum,        // It is a constant of the list.
    kOneOf,       // It meets the schema's "oneOf".
    kCondition,   // It meets the schema's "if", "then" and "else".
    kDependency,  // If it has the member `name`, it has the listed ones too, or fits the schema.
    // These are simple.
    kOwnKeywords,  // It meets the schema's keywords, less those that the roles above stand for.
    kBroken,       // It has a type among `number`, and breaks the schema's keyword `name`.
    kConstant,     // It equals the constant.
    kOtherThan,    // It differs from the scalar.
    kTypes,        // Its type is among the bits of `number`.
    kBranch,       // It was written for the branch `number` of the schema's "oneOf".
    kPresent,      // It has the member `name`.
    kAbsent,       // It lacks the member `name`.
    kBadMember,    // It has the member `name`, which fails the schema.
    kBadItem,      // It has the item `number`, which fails the schema.
};

struct Term {
    Role role;
    const jinja::Value* value = nullptr;
    std::string_view name = {};
    uint32_t number = 0;

    [[nodiscard]] bool is_simple() const { return role >= Role::kOwnKeywords; }
    auto operator<=>(const Term& other) const = default;
};

// All of them hold.
using Terms = std::vector<Term>;

// Null unless the term is a schema's own keywords, with this one among them.
const jinja::Value* keyword_of(const Term& term, std::string_view keyword);
uint32_t types_allowed_by(const Term& term);
Length length_of(const Terms& terms, std::string_view min_keyword, std::string_view max_keyword);

struct ItemSchemas {
    std::span<const jinja::Value> prefix;
    const jinja::Value* rest = nullptr;

    [[nodiscard]] const jinja::Value* at(size_t index) const {
        return index < prefix.size() ? &prefix[index] : rest;
    }
};

ItemSchemas item_schemas_of(const jinja::Value& schema);

// These may repeat a name. The first gives those of "properties" and of constants, in their order.
std::vector<std::string_view> listed_names(const Terms& terms);
std::vector<std::string_view> required_names(const Terms& terms);
// Pydantic needs a union's tag, though it leaves one with a default out of "required".
std::vector<std::string_view> tag_names(const Terms& terms);

}  // namespace sparkinfer::constraint
