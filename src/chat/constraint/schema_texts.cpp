#include "chat/constraint/schema_texts.h"

#include <algorithm>

#include "chat/constraint/regex.h"

namespace sparkinfer::constraint {

using jinja::Value;

const SharedTexts& SchemaTexts::matching(std::string_view regex, const Value& schema,
                                         std::string_view keyword) {
    budget_.spend_on(regex);
    SharedTexts& texts = matching_[regex];
    try {
        if (!texts) texts = share(texts_matching(regex, budget_));
    } catch (const Error& error) {
        const bool is_valid = error.status() == SI_UNSUPPORTED;
        document_.refuse(
            error.status(), schema, keyword,
            is_valid ? "cannot be enforced: " : "is not a regular expression: ", error.what());
    }
    return texts;
}

StringShape SchemaTexts::string_shape(const Terms& terms, bool is_for_constant) {
    StringShape shape{length_of(terms, "minLength", "maxLength")};
    Conditions conditions;
    for (const Term& term : terms) {
        const bool is_own = term.role == Role::kOwnKeywords;
        const auto reads = [&](std::string_view keyword) {
            return is_own || (term.role == Role::kBroken && term.name == keyword);
        };
        std::vector<SharedTexts>& sets = is_own ? conditions.within : conditions.without;
        if (const Value* regex = reads("pattern") ? find_keyword(*term.value, "pattern") : nullptr)
            sets.push_back(matching(regex->as_view(), *term.value, "pattern"));
        if (const StringFormat* format = reads("format") ? format_of(*term.value) : nullptr) {
            const bool is_written = is_own && !is_for_constant;
            sets.push_back(
                matching(is_written ? format->written : format->outline, *term.value, "format"));
            shape.is_subset = true;
            if (!is_written) continue;
            shape.length.max = std::min(shape.length.max, format->longest);
            require_common_text(*term.value, *format);
        }
        if (term.role == Role::kOtherThan && term.value->is_string())
            conditions.other_than.push_back(term.value->as_view());
    }
    if (conditions == Conditions{}) return shape;
    conditions.shortest = shape.length.min;
    shape.texts = texts_that_meet(conditions);
    return shape;
}

// If a pattern and a format exclude each other, an optional property would be left out in silence.
void SchemaTexts::require_common_text(const Value& schema, const StringFormat& format) {
    const Value* regex = find_keyword(schema, "pattern");
    if (!regex) return;
    Conditions both;
    both.within = {matching(regex->as_view(), schema, "pattern"),
                   matching(format.written, schema, "format")};
    if (!texts_that_meet(both)->empty()) return;
    document_.refuse(SI_UNSUPPORTED, schema, "pattern",
                     R"(matches no text that a reply writes for its "format"; remove one of them)");
}

SharedTexts SchemaTexts::texts_that_meet(const Conditions& conditions) {
    SharedTexts& known = meeting_[conditions];
    if (known) return known;
    TextSet texts = TextSet::of_length({conditions.shortest}, budget_);
    for (const SharedTexts& other : conditions.within) texts = texts.within(*other, budget_);
    for (const SharedTexts& other : conditions.without) texts = texts.without(*other, budget_);
    if (!conditions.other_than.empty())
        texts = texts.without(TextSet::of(conditions.other_than, budget_), budget_);
    return known = share(std::move(texts));
}

std::vector<const Value*> SchemaTexts::member_schemas(const Value& schema, std::string_view name) {
    std::vector<const Value*> schemas;
    const Value* listed = find_keyword(schema, "properties");
    if (const Value* own = listed ? find_keyword(*listed, name) : nullptr) schemas.push_back(own);
    for (const auto& [regex, value] : members_of(schema, "patternProperties")) {
        budget_.spend_on(name);
        if (matching(regex.as_view(), schema, "patternProperties")->contains(name))
            schemas.push_back(&value);
    }
    const Value* other = find_keyword(schema, "additionalProperties");
    if (schemas.empty() && other) schemas.push_back(other);
    return schemas;
}

}  // namespace sparkinfer::constraint
