#include "chat/constraint/terms.h"

#include <algorithm>

#include "chat/constraint/decimal.h"

namespace sparkinfer::constraint {
namespace {

using jinja::Kind;
using jinja::Value;

uint32_t type_of(const Value& constant) {
    if (constant.is(Kind::kNone)) return kNullType;
    if (constant.is(Kind::kBool)) return kBooleanType;
    if (constant.is_number()) {
        return Decimal::of(constant).fraction.empty() ? kIntegerType : kFractionType;
    }
    if (constant.is_string()) return kStringType;
    return constant.has_items() ? kArrayType : kObjectType;
}

// No reply reaches the counter's limit, so larger counts need not be told apart.
uint32_t clamped_count(const Value& count, uint32_t limit) {
    return Decimal::of(count) < Decimal::of(limit) ? static_cast<uint32_t>(count.as_real()) : limit;
}

void add_keys(const Value* object, std::vector<std::string_view>& names) {
    if (!object || !object->is(Kind::kDict)) return;
    for (const auto& entry : object->as_dict().entries()) names.push_back(entry.first.as_view());
}

}  // namespace

const Value* keyword_of(const Term& term, std::string_view keyword) {
    return term.role == Role::kOwnKeywords ? find_keyword(*term.value, keyword) : nullptr;
}

uint32_t types_allowed_by(const Term& term) {
    switch (term.role) {
        case Role::kOwnKeywords: return allowed_types(*term.value);
        case Role::kConstant: return type_of(*term.value);
        case Role::kTypes:
        case Role::kBroken: return term.number;
        default: return kAllTypes;
    }
}

Length length_of(const Terms& terms, std::string_view min_keyword, std::string_view max_keyword) {
    Length length;
    for (const Term& term : terms) {
        if (const Value* min = keyword_of(term, min_keyword)) {
            length.min = std::max(length.min, clamped_count(*min, kUnbounded - 1));
        }
        if (const Value* max = keyword_of(term, max_keyword)) {
            length.max = clamped_count(*max, length.max);
        }
        if (term.role != Role::kBroken || (term.name != min_keyword && term.name != max_keyword))
            continue;
        const uint32_t bound = clamped_count(*find_keyword(*term.value, term.name), kUnbounded - 2);
        if (term.name == max_keyword) {
            length.min = std::max(length.min, bound + 1);
        } else if (bound == 0) {
            return {1, 0};
        } else {
            length.max = std::min(length.max, bound - 1);
        }
    }
    return length;
}

ItemSchemas item_schemas_of(const Value& schema) {
    const Value* items = find_keyword(schema, "items");
    if (items && items->has_items()) {  // as before draft 2020-12
        return {items->as_list(), find_keyword(schema, "additionalItems")};
    }
    const Value* prefix = find_keyword(schema, "prefixItems");
    return {prefix ? std::span(prefix->as_list()) : std::span<const Value>(), items};
}

std::vector<std::string_view> listed_names(const Terms& terms) {
    std::vector<std::string_view> names;
    for (const Term& term : terms)
        add_keys(term.role == Role::kConstant ? term.value : keyword_of(term, "properties"), names);
    return names;
}

std::vector<std::string_view> required_names(const Terms& terms) {
    std::vector<std::string_view> names;
    for (const Term& term : terms) {
        if (term.role == Role::kConstant) add_keys(term.value, names);
        if (term.role == Role::kPresent || term.role == Role::kBadMember)
            names.push_back(term.name);
        if (const Value* required = keyword_of(term, "required")) {
            for (const Value& name : required->as_list()) names.push_back(name.as_view());
        }
    }
    return names;
}

std::vector<std::string_view> tag_names(const Terms& terms) {
    std::vector<std::string_view> names;
    for (const Term& term : terms) {
        const Value* discriminator = keyword_of(term, "discriminator");
        const Value* tag = discriminator ? find_keyword(*discriminator, "propertyName") : nullptr;
        if (tag && tag->is_string()) names.push_back(tag->as_view());
    }
    return names;
}

}  // namespace sparkinfer::constraint
