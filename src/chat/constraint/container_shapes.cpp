#include "chat/constraint/container_shapes.h"

#include <algorithm>

namespace sparkinfer::constraint {
namespace {

using jinja::Value;

constexpr Term kNoValue{.role = Role::kTypes, .number = 0};

ItemSchemas items_under(const Term& term) {
    if (term.role == Role::kConstant) return {term.value->as_list()};
    return term.role == Role::kOwnKeywords ? item_schemas_of(*term.value) : ItemSchemas{};
}

// Keys that the same patterns match.
struct KeyClass {
    SharedTexts keys;
    Terms conditions = {};
    bool has_pattern = false;      // in any schema
    bool has_own_pattern = false;  // in the schema that is being read
};

class ObjectReader {
public:
    ObjectReader(const Terms& terms, PartReader& parts) : terms_(terms), parts_(parts) {}

    ObjectShape read() && {
        object_.count = length_of(terms_, "minProperties", "maxProperties");
        const std::vector<std::string_view> spelled = read_names();
        for (const auto& names : {listed_names(terms_), spelled}) {
            for (const std::string_view name : names) property_named(name);
        }
        for (const std::string_view name : required_names(terms_))
            property_named(name).required = true;
        for (const std::string_view name : tag_names(terms_)) {
            Property& tag = property_named(name);
            tag.is_only_tag |= !std::exchange(tag.required, true);
        }
        for (const Term& term : terms_) {
            if (term.role == Role::kAbsent) property_named(term.name);
        }
        if (std::ranges::count(terms_, Role::kConstant, &Term::role) == 0) read_others();
        require_countable();
        return std::move(object_);
    }

private:
    // Gives the keys that "propertyNames" spells out.
    std::vector<std::string_view> read_names() {
        Terms conditions;
        for (const Term& term : terms_) {
            const Value* schema = keyword_of(term, "propertyNames");
            if (!allows_anything(schema)) conditions.push_back({Role::kSchema, schema});
        }
        std::vector<std::string_view> spelled;
        if (conditions.empty()) return spelled;
        WorkBudget& budget = parts_.budget;
        TextSet open;
        for (const Shape& shape : parts_.strings_for(std::move(conditions))) {
            if (const auto* constant = std::get_if<ConstantShape>(&shape.form)) {
                spelled.push_back(constant->value->as_view());
                continue;
            }
            const auto& string = std::get<StringShape>(shape.form);
            object_.is_subset |= string.is_subset;
            const TextSet fitting = TextSet::of_length(string.length, budget);
            open =
                open.with(string.texts ? fitting.within(*string.texts, budget) : fitting, budget);
        }
        names_ = share(open.with(TextSet::of(spelled, budget), budget));
        return spelled;
    }

    Property& property_named(std::string_view name) {
        parts_.budget.spend_on(name);
        const auto [entry, is_new] = positions_.try_emplace(name, object_.properties.size());
        if (is_new) object_.properties.push_back({name, value_of(name), false});
        return object_.properties[entry->second];
    }

    ChoiceId value_of(std::string_view name) {
        parts_.budget.spend(terms_.size());
        Terms conditions;
        for (const Term& term : terms_) {
            if (term.role == Role::kOwnKeywords) {
                for (const Value* schema : parts_.texts.member_schemas(*term.value, name))
                    conditions.push_back({Role::kSchema, schema});
            } else if (term.role == Role::kConstant) {
                const Value* constant = find_keyword(*term.value, name);
                conditions.push_back(constant ? Term{Role::kConstant, constant} : kNoValue);
            } else if (term.role == Role::kBadMember && term.name == name) {
                conditions.push_back({Role::kFailed, term.value});
            } else if (term.role == Role::kAbsent && term.name == name) {
                conditions.push_back(kNoValue);
            }
        }
        if (names_ && !names_->contains(name)) conditions.push_back(kNoValue);
        return parts_.choice_for(std::move(conditions));
    }

    void split(std::vector<KeyClass>& classes, const TextSet& pattern, const Value& schema) {
        std::vector<KeyClass> pieces;
        for (KeyClass& whole : classes) {
            const TextSet keys = whole.keys ? *whole.keys : TextSet::everything();
            KeyClass inside{share(keys.within(pattern, parts_.budget)), whole.conditions, true,
                            true};
            inside.conditions.push_back({Role::kSchema, &schema});
            whole.keys = share(keys.without(pattern, parts_.budget));
            for (KeyClass* piece : {&inside, &whole}) {
                if (!piece->keys->empty()) pieces.push_back(std::move(*piece));
            }
        }
        classes = std::move(pieces);
    }

    void read_others() {
        std::vector<KeyClass> classes = {{names_}};
        bool lists_members = false, speaks_of_others = false;
        for (const Term& term : terms_) {
            if (term.role != Role::kOwnKeywords) continue;
            for (const auto& [regex, schema] : members_of(*term.value, "patternProperties")) {
                const SharedTexts& pattern =
                    parts_.texts.matching(regex.as_view(), *term.value, "patternProperties");
                split(classes, *pattern, schema);
            }
            const Value* other = keyword_of(term, "additionalProperties");
            for (KeyClass& each : classes) {
                if (!std::exchange(each.has_own_pattern, false) && other)
                    each.conditions.push_back({Role::kSchema, other});
            }
            lists_members |=
                keyword_of(term, "properties") || keyword_of(term, "patternProperties");
            speaks_of_others |= other != nullptr;
        }
        std::vector<std::string_view> listed;
        for (const Property& property : object_.properties) listed.push_back(property.name);
        // Whether an optional property or a pattern has values is not known yet.
        const bool needs_more =
            object_.count.min > std::ranges::count(object_.properties, true, &Property::required);
        for (KeyClass& each : classes) {
            if (each.keys && !listed.empty()) {
                each.keys =
                    share(each.keys->without(TextSet::of(listed, parts_.budget), parts_.budget));
            }
            if (each.keys && each.keys->empty()) continue;
            object_.others.push_back(
                {each.keys, parts_.choice_for(std::move(each.conditions)),
                 each.has_pattern || !lists_members || speaks_of_others || needs_more});
        }
    }

    // A key that is not listed may be written twice, so all such keys together count as one.
    void require_countable() const {
        if (object_.others.empty() || object_.count.min <= object_.properties.size() + 1) return;
        for (const Term& term : terms_) {
            if (!keyword_of(term, "minProperties") &&
                !(term.role == Role::kBroken && term.name == "maxProperties"))
                continue;
            parts_.document.refuse(SI_UNSUPPORTED, *term.value,
                                   term.name.empty() ? "minProperties" : term.name,
                                   "cannot be enforced: it needs several keys that are not listed");
        }
    }

    const Terms& terms_;
    PartReader& parts_;
    ObjectShape object_;
    SharedTexts names_;  // that "propertyNames" allows
    std::map<std::string_view, size_t> positions_;
};

}  // namespace

ArrayShape make_array(const Terms& terms, PartReader& parts) {
    ArrayShape array;
    array.length = length_of(terms, "minItems", "maxItems");
    uint32_t prefix_size = 0;
    for (const Term& term : terms) {
        const auto size = term.role == Role::kBadItem
                              ? term.number + 1
                              : static_cast<uint32_t>(items_under(term).prefix.size());
        prefix_size = std::max(prefix_size, size);
        if (term.role != Role::kOwnKeywords) array.length.min = std::max(array.length.min, size);
        if (term.role == Role::kConstant) array.length.max = std::min(array.length.max, size);
        const Value* unique = keyword_of(term, "uniqueItems");
        if (unique && unique->is_true()) array.unique_by = term.value;
    }
    const auto item_at = [&](size_t index) {
        parts.budget.spend(terms.size());
        Terms conditions;
        for (const Term& term : terms) {
            if (const Value* item = items_under(term).at(index))
                conditions.push_back(
                    {term.role == Role::kConstant ? term.role : Role::kSchema, item});
            if (term.role == Role::kBadItem && term.number == index)
                conditions.push_back({Role::kFailed, term.value});
        }
        return parts.choice_for(std::move(conditions));
    };
    for (size_t i = 0; i < prefix_size; ++i) array.prefix.push_back(item_at(i));
    array.rest = item_at(prefix_size);
    return array;
}

ObjectShape make_object(const Terms& terms, PartReader& parts) {
    return ObjectReader(terms, parts).read();
}

}  // namespace sparkinfer::constraint
