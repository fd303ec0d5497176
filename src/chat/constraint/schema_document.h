// A schema as it was written: its keywords' forms, its references, and the paths of its parts.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "chat/constraint/keywords.h"
#include "platform/error.h"

namespace sparkinfer::constraint {

class SchemaDocument {
public:
    // `root` must outlive this. `what` names it in errors.
    SchemaDocument(const jinja::Value& root, std::string what);

    [[nodiscard]] const jinja::Value& root() const { return root_; }
    [[nodiscard]] const std::string& what() const { return what_; }

    // Fails unless each of the schema's own keywords is well formed and can be enforced.
    void check(const jinja::Value& schema) const;
    // The checked schema's keywords that the shapes of these types can be made to break, each with
    // its own types. It fails if there is one that they cannot.
    [[nodiscard]] std::vector<std::pair<std::string_view, uint32_t>> breakable_keywords(
        const jinja::Value& schema, uint32_t types) const;
    [[noreturn]] void refuse_to_negate(const jinja::Value& schema, std::string_view keyword) const;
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
