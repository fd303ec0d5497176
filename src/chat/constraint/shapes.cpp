#include "chat/constraint/shapes.h"

#include <algorithm>
#include <map>
#include <span>

#include "chat/constraint/shape_checks.h"

namespace sparkinfer::constraint {
namespace {

using jinja::Kind;
using jinja::Value;

constexpr size_t kMaxSteps = 4'000'000;
constexpr size_t kStepsPerRecord = 16;  // so that the budget bounds memory too
constexpr uint32_t kMaxCombinationDepth = 64;

enum class Role : uint8_t {
    kSchema,
    kOwnKeywords,  // a schema less $ref, allOf, anyOf, oneOf, enum and const
    kConstant
};

// One condition on a value.
struct Term {
    const Value* value;
    Role role;

    auto operator<=>(const Term& other) const = default;
};

// All of them hold.
using Terms = std::vector<Term>;

// A conjunction whose schemas are being opened.
struct Expansion {
    struct Pending {
        Term term;
        uint32_t depth;
        bool is_list = false;  // the term's value lists alternatives
    };

    Terms settled;                 // no kSchema
    std::vector<Pending> pending;  // the next is last
};

// The values that booleans, null and closed objects stand on.
const Value& boolean_value(bool truth) {
    static const Value kValues[] = {Value::boolean(false), Value::boolean(true)};
    return kValues[truth ? 1 : 0];
}

const Value& null_value() {
    static const Value kValue = Value::none();
    return kValue;
}

const Value* keyword_of(const Term& term, std::string_view keyword) {
    return term.role == Role::kConstant ? nullptr : find_keyword(*term.value, keyword);
}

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

Length length_of(const Terms& terms, std::string_view min_keyword, std::string_view max_keyword) {
    Length length;
    for (const Term& term : terms) {
        if (const Value* min = keyword_of(term, min_keyword)) {
            length.min = std::max(length.min, clamped_count(*min, kUnbounded - 1));
        }
        if (const Value* max = keyword_of(term, max_keyword)) {
            length.max = clamped_count(*max, length.max);
        }
    }
    return length;
}

NumberRange range_of(const Terms& terms, uint32_t types) {
    NumberRange range;
    range.integers = (types & kFractionType) == 0;
    for (const Term& term : terms) {
        const auto read = [&](std::string_view keyword, std::string_view exclusive_keyword,
                              void (NumberRange::*narrow)(const Bound&)) {
            const Value* exclusive = keyword_of(term, exclusive_keyword);
            const bool is_flag = exclusive && exclusive->is(Kind::kBool);  // as in draft 4
            if (const Value* bound = keyword_of(term, keyword)) {
                (range.*narrow)({Decimal::of(*bound), is_flag && exclusive->is_true()});
            }
            if (exclusive && !is_flag) (range.*narrow)({Decimal::of(*exclusive), true});
        };
        read("minimum", "exclusiveMinimum", &NumberRange::raise_low);
        read("maximum", "exclusiveMaximum", &NumberRange::lower_high);
    }
    return range;
}

struct ItemConditions {
    std::span<const Value> prefix;
    const Value* rest = nullptr;
};

ItemConditions items_of(const Term& term) {
    if (term.role == Role::kConstant) return {term.value->as_list()};
    const Value* items = keyword_of(term, "items");
    if (items && items->has_items()) {  // as before draft 2020-12
        return {items->as_list(), keyword_of(term, "additionalItems")};
    }
    const Value* prefix = keyword_of(term, "prefixItems");
    return {prefix ? std::span(prefix->as_list()) : std::span<const Value>(), items};
}

const Value* properties_of(const Term& term) {
    return term.role == Role::kConstant ? term.value : keyword_of(term, "properties");
}

const Value* other_properties_of(const Term& term) {
    return term.role == Role::kConstant ? &boolean_value(false)
                                        : keyword_of(term, "additionalProperties");
}

Role role_of_parts(const Term& term) {
    return term.role == Role::kConstant ? Role::kConstant : Role::kSchema;
}

std::vector<std::string_view> required_names(const Terms& terms) {
    std::vector<std::string_view> names;
    for (const Term& term : terms) {
        if (term.role == Role::kConstant) {
            for (const auto& entry : term.value->as_dict().entries()) {
                names.push_back(entry.first.as_view());
            }
        }
        if (const Value* required = keyword_of(term, "required")) {
            for (const Value& name : required->as_list()) names.push_back(name.as_view());
        }
        // Pydantic needs a union's tag, though it leaves one with a default out of "required".
        const Value* discriminator = keyword_of(term, "discriminator");
        const Value* tag = discriminator ? find_keyword(*discriminator, "propertyName") : nullptr;
        if (tag && tag->is_string()) names.push_back(tag->as_view());
    }
    return names;
}

// Works through a list of choices, not by recursion, so a schema's depth costs no stack.
class ShapeReader {
public:
    ShapeReader(const SchemaDocument& document, WorkBudget& budget)
        : document_(document), budget_(budget) {}

    Shapes read() && {
        choice_for({{&document_.root(), Role::kSchema}});
        for (ChoiceId id = 0; id < result_.choices.size(); ++id) {
            std::vector<ShapeId> shapes = expand(*choice_terms_[id]);
            std::ranges::sort(shapes);
            shapes.erase(std::ranges::unique(shapes).begin(), shapes.end());
            result_.choices[id].shapes = std::move(shapes);
        }
        return std::move(result_);
    }

private:
    ChoiceId choice_for(Terms terms) {
        budget_.spend(kStepsPerRecord + terms.size());
        const Value* schema = terms.empty() ? nullptr : terms.front().value;
        const auto [entry, is_new] =
            choices_.try_emplace(std::move(terms), static_cast<ChoiceId>(result_.choices.size()));
        if (is_new) {
            result_.choices.push_back({{}, schema});
            choice_terms_.push_back(&entry->first);
        }
        return entry->second;
    }

    std::vector<ShapeId> expand(const Terms& terms) {
        std::vector<Expansion> open(1);
        for (auto term = terms.rbegin(); term != terms.rend(); ++term) {
            open.front().pending.push_back({*term, 0});
        }
        std::vector<ShapeId> shapes;
        while (!open.empty()) {
            Expansion expansion = std::move(open.back());
            open.pop_back();
            if (!settle(expansion, open)) continue;
            const std::vector<ShapeId>& found = shapes_for(expansion.settled);
            shapes.insert(shapes.end(), found.begin(), found.end());
        }
        return shapes;
    }

    // False if the expansion met the schema `false`, or gave way to alternatives in `open`.
    bool settle(Expansion& expansion, std::vector<Expansion>& open) {
        while (!expansion.pending.empty()) {
            budget_.spend(1 + expansion.settled.size());
            const auto [term, depth, is_list] = expansion.pending.back();
            expansion.pending.pop_back();
            if (is_list) {
                const jinja::List& options = term.value->as_list();
                for (auto option = options.rbegin(); option != options.rend(); ++option) {
                    budget_.spend(kStepsPerRecord + expansion.settled.size() +
                                  expansion.pending.size());
                    open.push_back(expansion);
                    open.back().pending.push_back({{&*option, term.role}, depth});
                }
                return false;
            }
            if (term.role == Role::kSchema) {
                if (term.value->is(Kind::kBool) && !term.value->is_true()) return false;
                open_schema(*term.value, depth + 1, expansion.pending);
            } else if (std::ranges::find(expansion.settled, term) == expansion.settled.end()) {
                expansion.settled.push_back(term);
            }
        }
        return true;
    }

    // Properties are written in the order in which their schemas settle.
    void open_schema(const Value& schema, uint32_t depth,
                     std::vector<Expansion::Pending>& pending) {
        const auto [checked, is_new] = targets_.try_emplace(&schema);
        if (is_new) {
            document_.check(schema);
            if (find_keyword(schema, "$ref")) checked->second = &document_.target_of(schema);
            note_one_of(schema);
        }
        for (const std::string_view keyword : {"oneOf", "anyOf"}) {
            if (const Value* list = find_keyword(schema, keyword)) {
                pending.push_back({{list, Role::kSchema}, depth, true});
            }
        }
        if (const Value* list = find_keyword(schema, "enum")) {
            pending.push_back({{list, Role::kConstant}, depth, true});
        }
        if (const Value* constant = find_keyword(schema, "const")) {
            pending.push_back({{constant, Role::kConstant}, depth});
        }
        if (find_keyword(schema, "type") || mentioned_types(schema) != 0) {
            pending.push_back({{&schema, Role::kOwnKeywords}, depth});
        }
        if (const Value* list = find_keyword(schema, "allOf")) {
            budget_.spend(list->as_list().size());
            for (auto part = list->as_list().rbegin(); part != list->as_list().rend(); ++part) {
                pending.push_back({{&*part, Role::kSchema}, depth});
            }
        }
        if (!checked->second) return;
        if (depth > kMaxCombinationDepth) {
            document_.refuse(SI_INVALID_ARGUMENT, schema, "$ref",
                             "leads back to itself, or through more than ", kMaxCombinationDepth,
                             " schemas, with no object or array between");
        }
        pending.push_back({{checked->second, Role::kSchema}, depth});
    }

    void note_one_of(const Value& schema) {
        const Value* list = find_keyword(schema, "oneOf");
        if (!list) return;
        OneOf one_of{&schema, {}};
        for (const Value& branch : list->as_list()) {
            one_of.branches.push_back(
                choice_for({{&schema, Role::kOwnKeywords}, {&branch, Role::kSchema}}));
        }
        result_.one_ofs.push_back(std::move(one_of));
    }

    const std::vector<ShapeId>& shapes_for(const Terms& terms) {
        const auto [entry, is_new] = shapes_.try_emplace(terms);
        if (!is_new) return entry->second;
        for (Shape& shape : make_shapes(terms)) {
            budget_.spend(kStepsPerRecord);
            entry->second.push_back(static_cast<ShapeId>(result_.shapes.size()));
            result_.shapes.push_back(std::move(shape));
        }
        return entry->second;
    }

    std::vector<Shape> make_shapes(const Terms& terms) {
        uint32_t types = kAllTypes;
        uint32_t mentioned = 0;
        const Value* scalar = nullptr;
        for (const Term& term : terms) {
            if (term.role != Role::kConstant) {
                types &= allowed_types(*term.value);
                mentioned |= mentioned_types(*term.value);
                continue;
            }
            types &= type_of(*term.value);
            if (types == 0 || (types & (kArrayType | kObjectType)) != 0) continue;
            if (scalar && !are_equal_scalars(*scalar, *term.value)) return {};
            scalar = term.value;
        }

        std::vector<Shape> shapes;
        const uint32_t meant = types == kAllTypes && mentioned != 0 ? mentioned : types;
        const auto add = [&](uint32_t type, const auto& make_form) {
            if ((types & type) == 0) return;
            Shape shape{make_form(), (meant & type) == 0};
            if (scalar && !admits_scalar(shape, *scalar)) return;
            if (scalar) shape.form = ConstantShape{scalar};
            shapes.push_back(std::move(shape));
        };
        add(kNullType, [] { return ConstantShape{&null_value()}; });
        add(kBooleanType, [] { return ConstantShape{&boolean_value(true)}; });
        add(kBooleanType, [] { return ConstantShape{&boolean_value(false)}; });
        add(kNumberTypes, [&] { return range_of(terms, types); });
        add(kStringType, [&] { return StringShape{length_of(terms, "minLength", "maxLength")}; });
        add(kArrayType, [&] { return make_array(terms); });
        add(kObjectType, [&] { return make_object(terms); });
        return shapes;
    }

    ArrayShape make_array(const Terms& terms) {
        ArrayShape array;
        array.length = length_of(terms, "minItems", "maxItems");
        size_t prefix_size = 0;
        for (const Term& term : terms) {
            const auto size = static_cast<uint32_t>(items_of(term).prefix.size());
            prefix_size = std::max<size_t>(prefix_size, size);
            if (term.role != Role::kConstant) continue;
            array.length = {std::max(array.length.min, size), std::min(array.length.max, size)};
        }
        const auto item_at = [&](size_t index) {
            budget_.spend(terms.size());
            Terms conditions;
            for (const Term& term : terms) {
                const auto [prefix, rest] = items_of(term);
                const Value* item = index < prefix.size() ? &prefix[index] : rest;
                if (item) conditions.push_back({item, role_of_parts(term)});
            }
            return choice_for(std::move(conditions));
        };
        for (size_t i = 0; i < prefix_size; ++i) array.prefix.push_back(item_at(i));
        array.rest = item_at(prefix_size);
        return array;
    }

    ObjectShape make_object(const Terms& terms) {
        const auto value_of = [&](std::optional<std::string_view> name) {
            budget_.spend(terms.size());
            Terms conditions;
            for (const Term& term : terms) {
                const Value* listed = properties_of(term);
                if (const Value* own = listed && name ? listed->as_dict().find(*name) : nullptr) {
                    conditions.push_back({own, role_of_parts(term)});
                } else if (const Value* other = other_properties_of(term)) {
                    conditions.push_back({other, Role::kSchema});
                }
            }
            return choice_for(std::move(conditions));
        };
        ObjectShape object;
        std::map<std::string_view, size_t> positions;
        const auto property_named = [&](std::string_view name) -> Property& {
            budget_.spend(1);
            const auto [entry, is_new] = positions.try_emplace(name, object.properties.size());
            if (is_new) object.properties.push_back({name, value_of(name), false});
            return object.properties[entry->second];
        };
        for (const Term& term : terms) {
            if (const Value* listed = properties_of(term)) {
                for (const auto& entry : listed->as_dict().entries()) {
                    property_named(entry.first.as_view());
                }
            }
        }
        for (const std::string_view name : required_names(terms)) {
            property_named(name).required = true;
        }
        object.others = value_of(std::nullopt);
        object.invites_others = std::ranges::none_of(terms, properties_of) ||
                                std::ranges::any_of(terms, other_properties_of);
        return object;
    }

    const SchemaDocument& document_;
    WorkBudget& budget_;
    Shapes result_;
    std::map<Terms, ChoiceId> choices_;
    std::vector<const Terms*> choice_terms_;
    std::map<Terms, std::vector<ShapeId>> shapes_;
    std::map<const Value*, const Value*> targets_;  // each checked schema's "$ref", or null
};

}  // namespace

void WorkBudget::spend(size_t steps) {
    spent_ += steps;
    if (spent_ <= kMaxSteps) return;
    fail(SI_UNSUPPORTED, document_.what(), " is too complex: working out its combinations takes ",
         "more than ", kMaxSteps, " steps");
}

Shapes read_shapes(const SchemaDocument& document) {
    WorkBudget budget(document);
    Shapes shapes = ShapeReader(document, budget).read();
    mark_satisfiable(shapes, budget);
    require_satisfiable_root(shapes, document);
    require_exclusive_branches(shapes, document, budget);
    return shapes;
}

}  // namespace sparkinfer::constraint
