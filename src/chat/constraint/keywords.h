// The keywords of JSON Schema's drafts 3 to 2020-12 that say something about a value.
#pragma once

#include <span>
#include <string>

#include "chat/constraint/string_formats.h"
#include "chat/jinja/value.h"

namespace sparkinfer::constraint {

// Bits of a set of types.
enum : uint32_t {
    kNullType = 1U << 0U,
    kBooleanType = 1U << 1U,
    kIntegerType = 1U << 2U,
    kFractionType = 1U << 3U,  // the numbers that are not integers
    kStringType = 1U << 4U,
    kArrayType = 1U << 5U,
    kObjectType = 1U << 6U,
    kNumberTypes = kIntegerType | kFractionType,
    kAllTypes = (1U << 7U) - 1
};

struct Keyword {
    enum class Form : uint8_t {
        kAnything,  // or a schema, which is checked when it is reached
        kTypes,
        kBound,
        kBoundOrFlag,
        kStep,
        kCount,
        kFlag,
        kList,
        kChoices,
        kNames,
        kObject,
        kDependencies,
        kString
    };

    enum class Support : uint8_t {
        kOpened,     // alternatives.cpp has the ways to fail it
        kBreakable,  // the shapes of its types can also be made to break it
        kOnlyMet,    // a value can be made to meet it, but not to break it
        kNone
    };

    std::string_view name;
    Form form;
    uint32_t types = 0;  // that it speaks of
    Support support = Support::kOpened;

    // What the value should have been, or nothing if it has the form.
    [[nodiscard]] std::string unmet_form(const jinja::Value& value) const;
};

// Null for an annotation, or any other word.
const Keyword* keyword_named(std::string_view name);
// The keyword of which `name` looks like a misspelling, if any.
const Keyword* keyword_near(std::string_view name);

// Null if `schema` lacks it.
const jinja::Value* find_keyword(const jinja::Value& schema, std::string_view keyword);

// The rest take a checked schema. These two are empty if it lacks the keyword.
std::span<const jinja::Value> items_of(const jinja::Value& schema, std::string_view keyword);
std::span<const jinja::Dict::Entry> members_of(const jinja::Value& schema,
                                               std::string_view keyword);
// The schema's keywords that can forbid a value of these types.
std::vector<const Keyword*> keywords_about(const jinja::Value& schema, uint32_t types);
// The types that "type" allows.
uint32_t allowed_types(const jinja::Value& schema);
// The types that the other keywords speak of.
uint32_t mentioned_types(const jinja::Value& schema);
const StringFormat* format_of(const jinja::Value& schema);

// Whether it is null, `true` or `{}`.
bool allows_anything(const jinja::Value* schema);

inline bool is_scalar(const jinja::Value& value) {
    return !value.has_items() && !value.is(jinja::Kind::kDict);
}

}  // namespace sparkinfer::constraint
