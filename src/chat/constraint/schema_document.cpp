#include "chat/constraint/schema_document.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "chat/constraint/decimal.h"

namespace sparkinfer::constraint {
namespace {

using jinja::Kind;
using jinja::Value;

constexpr size_t kMaxBoundDigits = 400;

enum class Form : uint8_t {
    kAnything,  // or a schema, which is checked when it is reached
    kTypes,
    kBound,
    kBoundOrFlag,
    kCount,
    kList,
    kChoices,
    kNames,
    kObject,
    kString
};

struct Keyword {
    std::string_view name;
    Form form;
    uint32_t types = 0;
};

constexpr auto kKeywords = std::to_array<Keyword>({
    {"type", Form::kTypes},
    {"enum", Form::kList},
    {"$ref", Form::kString},
    {"allOf", Form::kChoices},
    {"anyOf", Form::kChoices},
    {"oneOf", Form::kChoices},
    {"minimum", Form::kBound, kNumberTypes},
    {"maximum", Form::kBound, kNumberTypes},
    {"exclusiveMinimum", Form::kBoundOrFlag, kNumberTypes},
    {"exclusiveMaximum", Form::kBoundOrFlag, kNumberTypes},
    {"minLength", Form::kCount, kStringType},
    {"maxLength", Form::kCount, kStringType},
    {"items", Form::kAnything, kArrayType},
    {"prefixItems", Form::kList, kArrayType},
    {"minItems", Form::kCount, kArrayType},
    {"maxItems", Form::kCount, kArrayType},
    {"properties", Form::kObject, kObjectType},
    {"required", Form::kNames, kObjectType},
    {"additionalProperties", Form::kAnything, kObjectType},
    {"discriminator", Form::kAnything, kObjectType},
});

// The other assertions of drafts 3 to 2020-12. Any keyword in neither list is an annotation.
constexpr auto kUnenforceable = std::to_array<std::string_view>({"pattern",
                                                                 "multipleOf",
                                                                 "divisibleBy",
                                                                 "uniqueItems",
                                                                 "contains",
                                                                 "minContains",
                                                                 "maxContains",
                                                                 "unevaluatedItems",
                                                                 "patternProperties",
                                                                 "propertyNames",
                                                                 "minProperties",
                                                                 "maxProperties",
                                                                 "dependencies",
                                                                 "dependentRequired",
                                                                 "dependentSchemas",
                                                                 "unevaluatedProperties",
                                                                 "not",
                                                                 "if",
                                                                 "then",
                                                                 "else",
                                                                 "disallow",
                                                                 "extends",
                                                                 "$dynamicRef",
                                                                 "$recursiveRef"});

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

// Empty if `value` has the form.
std::string unmet_form(Form form, const Value& value) {
    const auto unless = [](bool holds, std::string_view expected) {
        return std::string(holds ? "" : expected);
    };
    const bool is_list = value.has_items();
    switch (form) {
        case Form::kAnything: return {};
        case Form::kTypes:
            return unless(
                is_list ? std::ranges::all_of(value.as_list(), type_named) : type_named(value) != 0,
                "null, boolean, integer, number, string, array or object, in quotes, or an "
                "array of those");
        case Form::kBoundOrFlag:
            if (value.is(Kind::kBool)) return {};
            [[fallthrough]];
        case Form::kBound:
            return unless(is_bound(value),
                          concat("a number of at most ", kMaxBoundDigits, " digits"));
        case Form::kCount: return unless(is_count(value), "a whole number that is not negative");
        case Form::kList: return unless(is_list, "an array");
        case Form::kChoices:
            return unless(is_list && !value.as_list().empty(), "an array of at least one schema");
        case Form::kNames:
            return unless(is_list && std::ranges::all_of(value.as_list(), &Value::is_string),
                          "an array of strings");
        case Form::kObject: return unless(value.is(Kind::kDict), "an object");
        case Form::kString: return unless(value.is_string(), "a string");
    }
    return {};
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
    std::string result;
    for (size_t at = 0; (at = text.find(from)) != std::string_view::npos;) {
        result.append(text.substr(0, at)).append(to);
        text.remove_prefix(at + from.size());
    }
    return result.append(text);
}

template <class Number>
bool read_whole(std::string_view digits, Number& number, int base) {
    const char* end = digits.data() + digits.size();
    const auto result = std::from_chars(digits.data(), end, number, base);
    return result.ec == std::errc{} && result.ptr == end;
}

std::string percent_decoded(std::string_view text) {
    std::string decoded;
    for (size_t i = 0; i < text.size(); ++i) {
        uint8_t byte = 0;
        if (text[i] == '%' && i + 2 < text.size() && read_whole(text.substr(i + 1, 2), byte, 16)) {
            decoded += static_cast<char>(byte);
            i += 2;
        } else {
            decoded += text[i];
        }
    }
    return decoded;
}

const Value* child_named(const Value& parent, const std::string& step) {
    if (!parent.has_items()) {
        return find_keyword(parent, replaced(replaced(step, "~1", "/"), "~0", "~"));
    }
    size_t index = 0;
    const bool found = read_whole(step, index, 10) && index < parent.as_list().size();
    return found ? &parent.as_list()[index] : nullptr;
}

}  // namespace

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

uint32_t mentioned_types(const Value& schema) {
    uint32_t types = 0;
    for (const Keyword& keyword : kKeywords) {
        if (find_keyword(schema, keyword.name)) types |= keyword.types;
    }
    return types;
}

SchemaDocument::SchemaDocument(const Value& root, std::string what)
    : root_(root), what_(std::move(what)) {
    for (std::vector<const Value*> open{&root}; !open.empty();) {
        const Value* parent = open.back();
        open.pop_back();
        size_t position = 0;
        const auto add = [&](const Value& child) {
            places_.emplace(&child, Place{parent, position++});
            open.push_back(&child);
        };
        if (parent->has_items()) std::ranges::for_each(parent->as_list(), add);
        if (!parent->is(Kind::kDict)) continue;
        for (const auto& entry : parent->as_dict().entries()) add(entry.second);
    }
}

void SchemaDocument::check(const Value& schema) const {
    if (schema.is(Kind::kBool)) return;
    if (!schema.is(Kind::kDict)) {
        fail(SI_INVALID_ARGUMENT, "the value at ", path_of(schema), " in ", what_,
             " must be a schema: an object, true or false");
    }
    for (const std::string_view name : kUnenforceable) {
        const Value* value = find_keyword(schema, name);
        if (!value || (name == "uniqueItems" && !value->is_true())) continue;
        refuse(SI_UNSUPPORTED, schema, name, "cannot be enforced");
    }
    for (const Keyword& keyword : kKeywords) {
        const Value* value = find_keyword(schema, keyword.name);
        const std::string expected = value ? unmet_form(keyword.form, *value) : "";
        if (!expected.empty())
            refuse(SI_INVALID_ARGUMENT, schema, keyword.name, "must be ", expected);
    }
}

const Value& SchemaDocument::target_of(const Value& schema) const {
    const std::string_view reference = find_keyword(schema, "$ref")->as_view();
    if (reference != "#" && !reference.starts_with("#/")) {
        refuse(SI_UNSUPPORTED, schema, "$ref", "cannot be enforced: \"", reference,
               "\" is not a path in this schema, such as \"#/$defs/Name\"");
    }
    for (const Value* part = &schema; part != &root_; part = places_.at(part).parent) {
        const Value* id = find_keyword(*part, "$id");
        if (id && id->is_string() && !id->as_view().starts_with('#')) {
            refuse(SI_UNSUPPORTED, *part, "$id",
                   "cannot be enforced: it changes what a \"$ref\" means");
        }
    }
    const std::string pointer = percent_decoded(reference);
    const Value* target = &root_;
    for (size_t slash = 1; slash < pointer.size();) {
        const size_t end = std::min(pointer.find('/', slash + 1), pointer.size());
        target = child_named(*target, pointer.substr(slash + 1, end - slash - 1));
        if (!target) {
            refuse(SI_INVALID_ARGUMENT, schema, "$ref", "names \"", reference,
                   "\", which does not exist");
        }
        slash = end;
    }
    return *target;
}

std::string SchemaDocument::path_of(const Value& part) const {
    std::string path;
    for (auto entry = places_.find(&part); entry != places_.end();
         entry = places_.find(entry->second.parent)) {
        const auto [parent, position] = entry->second;
        const std::string step =
            parent->has_items()
                ? concat(position)
                : std::string(parent->as_dict().entries()[position].first.as_view());
        path.insert(0, '/' + replaced(replaced(step, "~", "~0"), "/", "~1"));
    }
    return '#' + path;
}

}  // namespace sparkinfer::constraint
