// The sets of strings that a schema's patterns and formats stand for. Each is worked out once.
#pragma once

#include <map>

#include "chat/constraint/shapes.h"
#include "chat/constraint/terms.h"

namespace sparkinfer::constraint {

class SchemaTexts {
public:
    SchemaTexts(const SchemaDocument& document, WorkBudget& budget)
        : document_(document), budget_(budget) {}

    // `regex` comes from this keyword of the schema, which an error names.
    const SharedTexts& matching(std::string_view regex, const jinja::Value& schema,
                                std::string_view keyword);
    // A constant may use a spelling that replies avoid, so it needs only a format's outline.
    StringShape string_shape(const Terms& terms, bool is_for_constant);
    // What a checked schema asks of its member `name`.
    std::vector<const jinja::Value*> member_schemas(const jinja::Value& schema,
                                                    std::string_view name);

private:
    struct Conditions {
        std::vector<SharedTexts> within, without;
        std::vector<std::string_view> other_than;
        uint32_t shortest = 0;

        auto operator<=>(const Conditions& other) const = default;
    };

    const SharedTexts& written_pattern(const jinja::Value& schema, StringShape& shape);
    const SharedTexts& written_format(const jinja::Value& schema, const StringFormat& format);
    void require_common_text(const jinja::Value& schema, const SharedTexts& pattern,
                             const SharedTexts& format);
    SharedTexts texts_that_meet(const Conditions& conditions);

    const SchemaDocument& document_;
    WorkBudget& budget_;
    std::map<std::string, SharedTexts, std::less<>> matching_;
    std::map<const StringFormat*, SharedTexts> built_;
    std::map<Conditions, SharedTexts> meeting_;
};

}  // namespace sparkinfer::constraint
