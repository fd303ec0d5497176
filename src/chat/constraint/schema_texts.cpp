#include "chat/constraint/schema_texts.h"

#include <algorithm>
#include <charconv>

#include "chat/constraint/regex.h"

namespace sparkinfer::constraint {

using jinja::Value;

namespace {

// An automaton that counts up to this length is still small.
constexpr uint32_t kLongestCounted = 64;

// Takes the start "^(?=.{1,253}$)" off a pattern, and gives the length that it demands. Hostnames
// have "\.?" before the "$", for a final dot that does not count.
std::optional<Length> take_length_check(std::string_view& regex) {
    std::string_view rest = regex;
    const auto take = [&](std::string_view text) {
        const bool is_there = rest.starts_with(text);
        if (is_there) rest.remove_prefix(text.size());
        return is_there;
    };
    const auto take_count = [&](uint32_t& count) {
        const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), count);
        rest.remove_prefix(static_cast<size_t>(end - rest.data()));
        return error == std::errc();
    };
    Length length;
    const bool is_check = take("^(?=.{") && take_count(length.min) && take(",") &&
                          take_count(length.max) && (take("}$)") || take(R"(}\.?$))"));
    if (!is_check || length.max <= kLongestCounted) return std::nullopt;
    regex = rest;
    return length;
}

}  // namespace

const SharedTexts& SchemaTexts::matching(std::string_view regex, const Value& schema,
                                         std::string_view keyword) {
    budget_.spend_on(regex);
    SharedTexts& texts = matching_[std::string(regex)];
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
        const bool is_written = is_own && !is_for_constant;
        SharedTexts pattern;
        if (const Value* regex =
                reads("pattern") ? find_keyword(*term.value, "pattern") : nullptr) {
            pattern = is_written ? written_pattern(*term.value, shape)
                                 : matching(regex->as_view(), *term.value, "pattern");
            sets.push_back(pattern);
        }
        if (const StringFormat* format = reads("format") ? format_of(*term.value) : nullptr) {
            sets.push_back(is_written ? written_format(*term.value, *format)
                                      : matching(format->outline, *term.value, "format"));
            shape.is_subset = true;
            if (!is_written) continue;
            shape.length.max = std::min(shape.length.max, format->longest);
            if (pattern) require_common_text(*term.value, pattern, sets.back());
        }
        if (term.role == Role::kOtherThan && term.value->is_string())
            conditions.other_than.push_back(term.value->as_view());
    }
    if (conditions == Conditions{}) return shape;
    conditions.shortest = shape.length.min;
    shape.texts = texts_that_meet(conditions);
    return shape;
}

// A lookahead for the length would multiply the automaton's states, so the shape's own length takes
// its place. That can only forbid more.
const SharedTexts& SchemaTexts::written_pattern(const Value& schema, StringShape& shape) {
    std::string_view regex = find_keyword(schema, "pattern")->as_view();
    const std::optional<Length> length = take_length_check(regex);
    if (!length) return matching(regex, schema, "pattern");
    shape.length = {std::max(shape.length.min, length->min),
                    std::min(shape.length.max, length->max)};
    shape.is_subset = true;
    return matching(concat("^(?=.*$)", regex), schema, "pattern");
}

const SharedTexts& SchemaTexts::written_format(const Value& schema, const StringFormat& format) {
    if (format.build_written) {
        SharedTexts& texts = built_[&format];
        if (!texts) texts = share(format.build_written(budget_));
        return texts;
    }
    const bool pattern_chooses =
        !format.written_beside_pattern.empty() && find_keyword(schema, "pattern");
    return matching(pattern_chooses ? format.written_beside_pattern : format.written, schema,
                    "format");
}

// If a pattern and a format exclude each other, an optional property would be left out in silence.
void SchemaTexts::require_common_text(const Value& schema, const SharedTexts& pattern,
                                      const SharedTexts& format) {
    Conditions both;
    both.within = {pattern, format};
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
