#include "chat/constraint/keywords.h"

#include <algorithm>
#include <array>

#include "chat/constraint/decimal.h"
#include "formats/name_list.h"
#include "platform/error.h"

namespace sparkinfer::constraint {
namespace {

using jinja::Kind;
using jinja::Value;
using Form = Keyword::Form;
using enum Keyword::Support;

constexpr size_t kMaxBoundDigits = 400;
// There are seven, but some schemas repeat one.
constexpr size_t kMaxListedTypes = 32;

constexpr auto kKeywords = std::to_array<Keyword>({
    {"type", Form::kTypes},
    {"enum", Form::kList},
    {"const", Form::kAnything},
    {"$ref", Form::kString},
    {"allOf", Form::kChoices},
    {"anyOf", Form::kChoices},
    {"oneOf", Form::kChoices},
    {"not", Form::kAnything},
    {"if", Form::kAnything},
    {"then", Form::kAnything},
    {"else", Form::kAnything},
    {"minimum", Form::kBound, kNumberTypes, kBreakable},
    {"maximum", Form::kBound, kNumberTypes, kBreakable},
    {"exclusiveMinimum", Form::kBoundOrFlag, kNumberTypes, kBreakable},
    {"exclusiveMaximum", Form::kBoundOrFlag, kNumberTypes, kBreakable},
    {"multipleOf", Form::kStep, kNumberTypes, kOnlyMet},
    // Pydantic writes these for a field that has a validator, or a union for its type.
    {"ge", Form::kBound, kNumberTypes, kBreakable},
    {"gt", Form::kBound, kNumberTypes, kBreakable},
    {"le", Form::kBound, kNumberTypes, kBreakable},
    {"lt", Form::kBound, kNumberTypes, kBreakable},
    {"multiple_of", Form::kStep, kNumberTypes, kOnlyMet},
    {"minLength", Form::kCount, kStringType, kBreakable},
    {"maxLength", Form::kCount, kStringType, kBreakable},
    {"pattern", Form::kString, kStringType, kBreakable},
    {"format", Form::kAnything, kStringType, kBreakable},
    {"items", Form::kAnything, kArrayType},
    {"prefixItems", Form::kList, kArrayType},
    {"additionalItems", Form::kAnything},
    {"minItems", Form::kCount, kArrayType, kBreakable},
    {"maxItems", Form::kCount, kArrayType, kBreakable},
    {"uniqueItems", Form::kFlag, kArrayType, kOnlyMet},
    {"properties", Form::kObject, kObjectType},
    {"patternProperties", Form::kObject, kObjectType},
    {"additionalProperties", Form::kAnything, kObjectType},
    {"propertyNames", Form::kAnything, kObjectType, kOnlyMet},
    {"required", Form::kNames, kObjectType},
    {"minProperties", Form::kCount, kObjectType, kBreakable},
    {"maxProperties", Form::kCount, kObjectType, kBreakable},
    {"dependencies", Form::kDependencies, kObjectType},
    {"dependentRequired", Form::kDependencies, kObjectType},
    {"dependentSchemas", Form::kDependencies, kObjectType},
    {"discriminator", Form::kAnything, kObjectType},
    {"contains", Form::kAnything, kArrayType, kNone},
    {"minContains", Form::kCount},
    {"maxContains", Form::kCount},
    {"unevaluatedItems", Form::kAnything, kArrayType, kNone},
    {"unevaluatedProperties", Form::kAnything, kObjectType, kNone},
    {"divisibleBy", Form::kAnything, kNumberTypes, kNone},
    {"disallow", Form::kAnything, 0, kNone},
    {"extends", Form::kAnything, 0, kNone},
    {"$dynamicRef", Form::kAnything, 0, kNone},
    {"$recursiveRef", Form::kAnything, 0, kNone},
});

// Zero for anything but a type's name.
uint32_t type_named(const Value& name) {
    constexpr auto kNames =
        std::to_array<std::pair<std::string_view, uint32_t>>({{"null", kNullType},
                                                              {"boolean", kBooleanType},
                                                              {"integer", kIntegerType},
                                                              {"number", kNumberTypes},
                                                              {"string", kStringType},
                                                              {"array", kArrayType},
                                                              {"object", kObjectType}});
    for (const auto& [spelling, types] : kNames) {
        if (name.is_string() && name.as_view() == spelling) return types;
    }
    return 0;
}

bool is_bound(const Value& value) {
    return is_json_number(value) && Decimal::of(value).whole.size() <= kMaxBoundDigits;
}

bool is_count(const Value& value) {
    if (!is_json_number(value)) return false;
    const Decimal number = Decimal::of(value);
    return !number.negative && number.fraction.empty();
}

bool is_names(const Value& value) {
    return value.has_items() && std::ranges::all_of(value.as_list(), &Value::is_string);
}

bool is_dependencies(const Value& value) {
    return value.is(Kind::kDict) &&
           std::ranges::all_of(value.as_dict().entries(), [](const jinja::Dict::Entry& entry) {
               return !entry.second.has_items() || is_names(entry.second);
           });
}

bool forbids_something(const Value& schema, std::string_view keyword) {
    const Value* found = find_keyword(schema, keyword);
    if (!found) return false;
    const Value& value = *found;
    if (keyword == "format") return format_of(schema) != nullptr;
    if (keyword == "uniqueItems") return value.is_true();
    if (keyword.starts_with("exclusive")) return is_json_number(value);
    if (keyword == "propertyNames" || keyword == "extends" || keyword.starts_with("unevaluated"))
        return !allows_anything(&value);
    if (keyword != "contains") return true;
    const Value* fewest = find_keyword(schema, "minContains");
    return !fewest || fewest->is_true() || find_keyword(schema, "maxContains") != nullptr;
}

// In lower case, and without what may stand between or before words.
std::string letters_of(std::string_view name) {
    std::string letters;
    for (const char byte : name) {
        if (std::string_view("$_- ").find(byte) == std::string_view::npos)
            letters += byte >= 'A' && byte <= 'Z' ? static_cast<char>(byte - 'A' + 'a') : byte;
    }
    return letters;
}

// Whether they differ by at most one letter, or by two neighbours that are swapped.
bool is_slip(std::string_view a, std::string_view b) {
    const auto same = static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
    a.remove_prefix(same);
    b.remove_prefix(same);
    while (!a.empty() && !b.empty() && a.back() == b.back()) a.remove_suffix(1), b.remove_suffix(1);
    return std::max(a.size(), b.size()) <= 1 ||
           (a.size() == 2 && b.size() == 2 && a[0] == b[1] && a[1] == b[0]);
}

}  // namespace

std::string Keyword::unmet_form(const Value& value) const {
    const auto unless = [](bool holds, std::string_view expected) {
        return std::string(holds ? "" : expected);
    };
    const bool is_list = value.has_items();
    switch (form) {
        case Form::kAnything: return {};
        case Form::kTypes:
            return unless(
                is_list ? value.as_list().size() <= kMaxListedTypes &&
                              std::ranges::all_of(value.as_list(), type_named)
                        : type_named(value) != 0,
                "null, boolean, integer, number, string, array or object, in quotes, or an "
                "array of those without repeats");
        case Form::kBoundOrFlag:
            if (value.is(Kind::kBool)) return {};
            [[fallthrough]];
        case Form::kBound:
            return unless(is_bound(value),
                          concat("a number of at most ", kMaxBoundDigits, " digits"));
        case Form::kCount: return unless(is_count(value), "a whole number that is not negative");
        case Form::kStep:
            return unless(is_bound(value) && Decimal::of(value) > Decimal{}, "a number above zero");
        case Form::kFlag: return unless(value.is(Kind::kBool), "true or false");
        case Form::kList: return unless(is_list, "an array");
        case Form::kChoices:
            return unless(is_list && !value.as_list().empty(), "an array of at least one schema");
        case Form::kNames: return unless(is_names(value), "an array of strings");
        case Form::kDependencies:
            return unless(is_dependencies(value), "an object of schemas or arrays of strings");
        case Form::kObject: return unless(value.is(Kind::kDict), "an object");
        case Form::kString: return unless(value.is_string(), "a string");
    }
    return {};
}

const Keyword* keyword_named(std::string_view name) {
    const auto* keyword = std::ranges::find(kKeywords, name, &Keyword::name);
    return keyword != kKeywords.end() ? keyword : nullptr;
}

const Keyword* keyword_near(std::string_view name) {
    // Short keywords are one slip away from many ordinary words.
    constexpr size_t kShortestGuessed = 5;
    // These prefixes mark a name as an application's own.
    if (is_listed(name, "x-* _* @*")) return nullptr;
    const std::string letters = letters_of(name);
    const auto* keyword = std::ranges::find_if(kKeywords, [&](const Keyword& each) {
        if (each.support == kNone) return false;
        const std::string own = letters_of(each.name);
        return own.size() >= kShortestGuessed || own == "type" || own == "enum"
                   ? is_slip(letters, own)
                   : letters == own;
    });
    return keyword != kKeywords.end() ? keyword : nullptr;
}

const Value* find_keyword(const Value& schema, std::string_view keyword) {
    return schema.is(Kind::kDict) ? schema.as_dict().find(keyword) : nullptr;
}

uint32_t allowed_types(const Value& schema) {
    const Value* type = find_keyword(schema, "type");
    if (!type) return kAllTypes;
    if (!type->has_items()) return type_named(*type);
    uint32_t types = 0;
    for (const Value& name : type->as_list()) types |= type_named(name);
    return types;
}

std::span<const Value> items_of(const Value& schema, std::string_view keyword) {
    const Value* list = find_keyword(schema, keyword);
    return list ? list->as_list() : std::span<const Value>();
}

std::span<const jinja::Dict::Entry> members_of(const Value& schema, std::string_view keyword) {
    const Value* object = find_keyword(schema, keyword);
    return object ? object->as_dict().entries() : std::span<const jinja::Dict::Entry>();
}

bool allows_anything(const Value* schema) {
    if (!schema) return true;
    return schema->is(Kind::kDict) ? schema->as_dict().size() == 0
                                   : schema->is(Kind::kBool) && schema->is_true();
}

std::vector<const Keyword*> keywords_about(const Value& schema, uint32_t types) {
    std::vector<const Keyword*> keywords;
    for (const Keyword& keyword : kKeywords) {
        if ((keyword.types == 0 || (keyword.types & types) != 0) &&
            forbids_something(schema, keyword.name)) {
            keywords.push_back(&keyword);
        }
    }
    return keywords;
}

uint32_t mentioned_types(const Value& schema) {
    uint32_t types = 0;
    for (const Keyword* keyword : keywords_about(schema, kAllTypes)) types |= keyword->types;
    return types;
}

const StringFormat* format_of(const Value& schema) {
    const Value* name = find_keyword(schema, "format");
    return name && name->is_string() ? find_string_format(name->as_view()) : nullptr;
}

}  // namespace sparkinfer::constraint
