#include "chat/constraint/alternatives.h"

#include <algorithm>

namespace sparkinfer::constraint {
namespace {

using jinja::Kind;
using jinja::Value;

constexpr uint32_t kMaxCombinationDepth = 64;
constexpr std::string_view kDependencyKeywords[] = {"dependencies", "dependentRequired",
                                                    "dependentSchemas"};
constexpr Term kIsObject{.role = Role::kTypes, .number = kObjectType};

Terms terms_for(std::span<const Value> values, Role role) {
    Terms terms;
    for (const Value& value : values) terms.push_back({role, &value});
    return terms;
}

void add_each(const Terms& terms, std::vector<Terms>& ways) {
    for (const Term& term : terms) ways.push_back({term});
}

// With kFailed, the ways to break "if", "then" and "else".
void add_conditions(const Value& schema, Role role, std::vector<Terms>& ways) {
    for (const bool holds : {true, false}) {
        Terms way = {{holds ? Role::kSchema : Role::kFailed, find_keyword(schema, "if")}};
        const Value* result = find_keyword(schema, holds ? "then" : "else");
        if (result) way.push_back({role, result});
        if (result || role == Role::kSchema) ways.push_back(std::move(way));
    }
}

bool has_condition(const Value& schema) {
    return find_keyword(schema, "if") &&
           (find_keyword(schema, "then") || find_keyword(schema, "else"));
}

std::vector<Terms> meet_dependency(const Term& term) {
    Terms present = {kIsObject, {Role::kPresent, nullptr, term.name}};
    if (term.value->has_items()) {
        for (const Value& name : term.value->as_list())
            present.push_back({Role::kPresent, nullptr, name.as_view()});
    } else {
        present.push_back({Role::kSchema, term.value});
    }
    return {{{Role::kAbsent, nullptr, term.name}}, present};
}

void fail_dependencies(const Value& schema, std::vector<Terms>& ways) {
    for (const std::string_view keyword : kDependencyKeywords) {
        for (const auto& [name, needed] : members_of(schema, keyword)) {
            const Term present{Role::kPresent, nullptr, name.as_view()};
            if (!needed.has_items()) {
                ways.push_back({kIsObject, present, {Role::kFailed, &needed}});
                continue;
            }
            for (const Value& other : needed.as_list())
                ways.push_back({kIsObject, present, {Role::kAbsent, nullptr, other.as_view()}});
        }
    }
}

void fail_items(const Value& schema, Alternatives& ways) {
    const ItemSchemas items = item_schemas_of(schema);
    for (uint32_t i = 0; i <= items.prefix.size(); ++i) {
        if (allows_anything(items.at(i))) continue;
        ways.list.push_back(
            {{.role = Role::kTypes, .number = kArrayType}, {Role::kBadItem, items.at(i), {}, i}});
    }
    if (!allows_anything(items.rest)) ways.narrowed_by = &schema;
}

}  // namespace

Alternatives TermOpener::open(const Term& term, const Terms& settled, uint32_t types,
                              uint32_t depth) {
    const Value& value = *term.value;
    Alternatives ways;
    switch (term.role) {
        case Role::kAnyOf: add_each(terms_for(value.as_list(), Role::kSchema), ways.list); break;
        case Role::kEnum: add_each(terms_for(value.as_list(), Role::kConstant), ways.list); break;
        case Role::kOneOf: return {branches_of(value)};
        case Role::kCondition: add_conditions(value, Role::kSchema, ways.list); break;
        case Role::kDependency: return {meet_dependency(term)};
        default:
            const Value* target = target_of(value, depth);
            if (value.is(Kind::kBool)) {
                if (value.is_true() == (term.role == Role::kSchema)) ways.list.emplace_back();
            } else if (term.role == Role::kSchema) {
                ways.list = {parts_of(value, target)};
            } else if (target) {
                // Old drafts ignore the keywords beside a "$ref", so breaking those may not count.
                return {{{{Role::kFailed, target}}}, value.as_dict().size() > 1 ? &value : nullptr};
            } else {
                return ways_to_fail(value, settled, types);
            }
    }
    return ways;
}

const Value* TermOpener::target_of(const Value& schema, uint32_t depth) {
    const auto [entry, is_new] = targets_.try_emplace(&schema);
    if (is_new) {
        document_.check(schema);
        if (find_keyword(schema, "$ref")) entry->second = &document_.target_of(schema);
    }
    if (entry->second && depth >= kMaxCombinationDepth) {
        document_.refuse(SI_INVALID_ARGUMENT, schema, "$ref",
                         "leads back to itself, or through more than ", kMaxCombinationDepth,
                         " schemas, with no object or array between");
    }
    return entry->second;
}

// Properties are written in the order of these terms.
Terms TermOpener::parts_of(const Value& schema, const Value* target) {
    Terms terms = terms_for(items_of(schema, "allOf"), Role::kSchema);
    const auto add = [&](std::string_view keyword, Role role) {
        if (const Value* value = find_keyword(schema, keyword)) terms.push_back({role, value});
    };
    if (target) terms.insert(terms.begin(), {Role::kSchema, target});
    if (find_keyword(schema, "type") || mentioned_types(schema) != 0)
        terms.push_back({Role::kOwnKeywords, &schema});
    add("const", Role::kConstant);
    add("enum", Role::kEnum);
    add("anyOf", Role::kAnyOf);
    if (find_keyword(schema, "oneOf")) terms.push_back({Role::kOneOf, &schema});
    for (const std::string_view keyword : kDependencyKeywords) {
        for (const auto& [name, needed] : members_of(schema, keyword))
            terms.push_back({Role::kDependency, &needed, name.as_view()});
    }
    if (has_condition(schema)) terms.push_back({Role::kCondition, &schema});
    add("not", Role::kFailed);
    return terms;
}

std::vector<Terms> TermOpener::branches_of(const Value& schema) {
    const std::span<const Value> branches = items_of(schema, "oneOf");
    std::vector<Terms> ways;
    for (uint32_t i = 0; i < branches.size(); ++i) {
        Terms& way = ways.emplace_back(
            Terms{{Role::kSchema, &branches[i]}, {Role::kBranch, &schema, {}, i}});
        const auto others = overlaps_.find({&schema, i});
        if (others == overlaps_.end()) continue;
        for (const uint32_t other : others->second)
            way.push_back({Role::kFailed, &branches[other]});
    }
    return ways;
}

void TermOpener::fail_combinations(const Value& schema, std::vector<Terms>& ways) {
    for (const std::string_view keyword : {"const", "enum"}) {
        const Value* value = find_keyword(schema, keyword);
        if (!value) continue;
        const auto constants = keyword == "enum" ? items_of(schema, keyword) : std::span(value, 1);
        if (std::ranges::any_of(constants, [](const Value& each) { return !is_scalar(each); }))
            document_.refuse_to_negate(schema, keyword);
        ways.push_back(terms_for(constants, Role::kOtherThan));
    }
    add_each(terms_for(items_of(schema, "allOf"), Role::kFailed), ways);
    for (const std::string_view keyword : {"anyOf", "oneOf"}) {
        if (find_keyword(schema, keyword))
            ways.push_back(terms_for(items_of(schema, keyword), Role::kFailed));
    }
    const Terms branches = terms_for(items_of(schema, "oneOf"), Role::kSchema);
    for (size_t second = 1; second < branches.size(); ++second) {
        budget_.spend(kStepsPerRecord * second);
        for (size_t first = 0; first < second; ++first)
            ways.push_back({branches[first], branches[second]});
    }
    if (const Value* inner = find_keyword(schema, "not")) ways.push_back({{Role::kSchema, inner}});
    if (has_condition(schema)) add_conditions(schema, Role::kFailed, ways);
}

// Only a member that some schema names is made to fail.
void TermOpener::fail_members(const Value& schema, const Terms& settled, Alternatives& ways) {
    for (const Value& name : items_of(schema, "required"))
        ways.list.push_back({kIsObject, {Role::kAbsent, nullptr, name.as_view()}});
    Terms naming = {{Role::kOwnKeywords, &schema}};
    if (!allows_anything(find_keyword(schema, "additionalProperties")) ||
        find_keyword(schema, "patternProperties")) {
        ways.narrowed_by = &schema;
        naming.insert(naming.end(), settled.begin(), settled.end());
    }
    std::set<std::string_view> seen;
    for (const auto& names : {listed_names(naming), required_names(naming)}) {
        for (const std::string_view name : names) {
            budget_.spend(1);
            if (!seen.insert(name).second) continue;
            for (const Value* member : texts_.member_schemas(schema, name)) {
                if (!allows_anything(member))
                    ways.list.push_back({kIsObject, {Role::kBadMember, member, name}});
            }
        }
    }
    fail_dependencies(schema, ways.list);
}

Alternatives TermOpener::ways_to_fail(const Value& schema, const Terms& settled, uint32_t types) {
    Alternatives ways;
    const uint32_t allowed = allowed_types(schema);
    if ((types & ~allowed) != 0)
        ways.list.push_back({{.role = Role::kTypes, .number = types & ~allowed}});
    if ((types &= allowed) == 0) return ways;
    for (const auto& [name, keyword_types] : document_.breakable_keywords(schema, types))
        ways.list.push_back({{Role::kBroken, &schema, name, keyword_types}});
    fail_combinations(schema, ways.list);
    if ((types & kArrayType) != 0) fail_items(schema, ways);
    if ((types & kObjectType) != 0) fail_members(schema, settled, ways);
    return ways;
}

}  // namespace sparkinfer::constraint
