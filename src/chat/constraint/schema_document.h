// A schema as it was written: its keywords' forms, its references, and the paths of its parts.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "chat/jinja/value.h"
#include "platform/error.h"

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

// Null if `schema` lacks it.
const jinja::Value* find_keyword(const jinja::Value& schema, std::string_view keyword);

// These two take a checked schema. The first gives the types that "type" allows, the second those
// that its other keywords speak of.
uint32_t allowed_types(const jinja::Value& schema);
uint32_t mentioned_types(const jinja::Value& schema);

class SchemaDocument {
public:
    // `root` must outlive this. `what` names it in errors.
    SchemaDocument(const jinja::Value& root, std::string what);

    [[nodiscard]] const jinja::Value& root() const { return root_; }
    [[nodiscard]] const std::string& what() const { return what_; }

    // Fails unless each of the schema's own keywords is well formed and can be enforced.
    void check(const jinja::Value& schema) const;
    // What the "$ref" of a checked schema names.
    [[nodiscard]] const jinja::Value& target_of(const jinja::Value& schema) const;
    // A JSON Pointer, such as "#/properties/age".
    [[nodiscard]] std::string path_of(const jinja::Value& part) const;

    template <class... Parts>
    [[noreturn]] void refuse(si_status status, const jinja::Value& schema, std::string_view keyword,
                             const Parts&... problem) const {
        fail(status, '"', keyword, "\" at ", path_of(schema), " in ", what_, ' ', problem...);
    }

private:
    struct Place {
        const jinja::Value* parent;
        size_t position;
    };

    const jinja::Value& root_;
    std::string what_;
    std::map<const jinja::Value*, Place> places_;  // of every part but the root
};

}  // namespace sparkinfer::constraint
