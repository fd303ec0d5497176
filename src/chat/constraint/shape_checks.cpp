#include "chat/constraint/shape_checks.h"

#include <algorithm>
#include <map>
#include <set>

#include "chat/constraint/number_rule.h"
#include "text/utf8.h"

namespace sparkinfer::constraint {
namespace {

using jinja::Value;

// How far into objects a oneOf's branches are compared.
constexpr uint32_t kMaxTagDepth = 3;

// A part that the shape cannot do without, and that has no value so far.
std::optional<ChoiceId> missing_part(const Shapes& shapes, const Shape& shape) {
    if (const auto* array = std::get_if<ArrayShape>(&shape.form)) {
        for (size_t i = 0; i < array->length.min && i <= array->prefix.size(); ++i) {
            if (!shapes.choices[array->item(i)].satisfiable) return array->item(i);
        }
    } else if (const auto* object = std::get_if<ObjectShape>(&shape.form)) {
        for (const Property& property : object->properties) {
            if (property.required && !shapes.choices[property.value].satisfiable) {
                return property.value;
            }
        }
    }
    return std::nullopt;
}

// Only a string or an array has a length.
std::optional<Length> length_of(const Shape& shape) {
    if (const auto* string = std::get_if<StringShape>(&shape.form)) return string->length;
    if (const auto* array = std::get_if<ArrayShape>(&shape.form)) return array->length;
    return std::nullopt;
}

class Validator {
public:
    Validator(const Shapes& shapes, WorkBudget& budget) : shapes_(shapes), budget_(budget) {}

    bool admits_member(const ObjectShape& object, std::string_view key, const Value& value) {
        const auto listed = std::ranges::find(object.properties, key, &Property::name);
        return admits(listed != object.properties.end() ? listed->value : object.others, value);
    }

private:
    bool admits(ChoiceId choice, const Value& value) {
        return std::ranges::any_of(shapes_.choices[choice].shapes,
                                   [&](ShapeId id) { return admits(shapes_.shapes[id], value); });
    }

    bool admits(const Shape& shape, const Value& value) {
        budget_.spend(1);
        if (value.is(jinja::Kind::kDict)) {
            const auto* object = std::get_if<ObjectShape>(&shape.form);
            return object != nullptr && admits(*object, value.as_dict());
        }
        if (!value.has_items()) return admits_scalar(shape, value);
        const auto* array = std::get_if<ArrayShape>(&shape.form);
        return array != nullptr && admits(*array, value.as_list());
    }

    bool admits(const ObjectShape& object, const jinja::Dict& members) {
        for (const auto& [key, value] : members.entries()) {
            if (!admits_member(object, key.as_view(), value)) return false;
        }
        return std::ranges::none_of(object.properties, [&](const Property& property) {
            return property.required && members.find(property.name) == nullptr;
        });
    }

    bool admits(const ArrayShape& array, const jinja::List& items) {
        for (size_t i = 0; i < items.size(); ++i) {
            if (!admits(array.item(i), items[i])) return false;
        }
        return items.size() >= array.length.min && items.size() <= array.length.max;
    }

    const Shapes& shapes_;
    WorkBudget& budget_;
};

// Errs towards "they may overlap".
class Comparison {
public:
    Comparison(const Shapes& shapes, WorkBudget& budget) : shapes_(shapes), budget_(budget) {}

    bool are_exclusive(ChoiceId a, ChoiceId b, uint32_t depth) {
        for (const ShapeId first : shapes_.choices[a].shapes) {
            for (const ShapeId second : shapes_.choices[b].shapes) {
                budget_.spend(1);
                const Shape& one = shapes_.shapes[first];
                const Shape& other = shapes_.shapes[second];
                if (!excludes(one, other, depth) && !excludes(other, one, depth)) return false;
            }
        }
        return true;
    }

private:
    // Finds the reasons that lie with `a`.
    bool excludes(const Shape& a, const Shape& b, uint32_t depth) {
        if (const auto* constant = std::get_if<ConstantShape>(&a.form)) {
            return !admits_scalar(b, *constant->value);
        }
        if (std::holds_alternative<ConstantShape>(b.form)) return false;
        if (a.form.index() != b.form.index()) return true;
        if (const auto* range = std::get_if<NumberRange>(&a.form)) {
            return range->lies_below(std::get<NumberRange>(b.form));
        }
        if (const auto length = length_of(a)) return length->max < length_of(b)->min;
        if (depth == 0) return false;
        const auto& other = std::get<ObjectShape>(b.form);
        return std::ranges::any_of(std::get<ObjectShape>(a.form).properties, [&](const auto& own) {
            budget_.spend(1 + other.properties.size() / 16);
            if (!own.required) return false;
            const auto twin = std::ranges::find(other.properties, own.name, &Property::name);
            return are_exclusive(
                own.value, twin == other.properties.end() ? other.others : twin->value, depth - 1);
        });
    }

    const Shapes& shapes_;
    WorkBudget& budget_;
};

}  // namespace

bool are_equal_scalars(const Value& a, const Value& b) {
    if (is_json_number(a) && is_json_number(b)) return Decimal::of(a) == Decimal::of(b);
    if (a.kind() != b.kind()) return false;
    return a.is_string() ? a.as_view() == b.as_view() : a.is_true() == b.is_true();
}

bool admits_scalar(const Shape& shape, const Value& scalar) {
    if (const auto* constant = std::get_if<ConstantShape>(&shape.form)) {
        return are_equal_scalars(*constant->value, scalar);
    }
    if (const auto* string = std::get_if<StringShape>(&shape.form)) {
        return scalar.is_string() && string->length.contains(count_code_points(scalar.as_view()));
    }
    const auto* range = std::get_if<NumberRange>(&shape.form);
    return range && is_json_number(scalar) && range->contains(Decimal::of(scalar));
}

bool admits_member(const Shapes& shapes, std::string_view key, const Value& value,
                   WorkBudget& budget) {
    return std::ranges::any_of(shapes.choices[Shapes::kRoot].shapes, [&](ShapeId id) {
        const auto* object = std::get_if<ObjectShape>(&shapes.shapes[id].form);
        return object != nullptr && Validator(shapes, budget).admits_member(*object, key, value);
    });
}

void mark_satisfiable(Shapes& shapes, WorkBudget& budget) {
    std::map<NumberRange, bool> ranges;
    const auto has_values = [&](const Shape& shape) {
        if (const auto* range = std::get_if<NumberRange>(&shape.form)) {
            const auto [entry, is_new] = ranges.try_emplace(*range);
            if (is_new) {
                Grammar trial;
                entry->second = add_number_rule(trial, *range) != kNoState;
                budget.spend(256 + trial.size());
            }
            return entry->second;
        }
        const auto length = length_of(shape);
        return (!length || length->min <= length->max) && !missing_part(shapes, shape);
    };
    // Parts mostly come after their wholes, so going backwards takes few rounds.
    for (bool changed = true; std::exchange(changed, false);) {
        for (auto choice = shapes.choices.rbegin(); choice != shapes.choices.rend(); ++choice) {
            budget.spend(1 + choice->shapes.size());
            for (const ShapeId id : choice->shapes) {
                Shape& shape = shapes.shapes[id];
                if (!shape.satisfiable && has_values(shape)) shape.satisfiable = changed = true;
                if (shape.satisfiable && !choice->satisfiable) choice->satisfiable = changed = true;
            }
        }
    }
}

void require_satisfiable_root(const Shapes& shapes, const SchemaDocument& document) {
    if (shapes.choices[Shapes::kRoot].satisfiable) return;
    ChoiceId cause = Shapes::kRoot;
    std::string_view reason = "no value fits";
    for (std::set<ChoiceId> seen{cause}; !shapes.choices[cause].shapes.empty();) {
        const auto part = missing_part(shapes, shapes.shapes[shapes.choices[cause].shapes.front()]);
        if (!part) break;
        cause = *part;
        if (seen.insert(cause).second) continue;
        reason = "a value would have to hold itself without end at";
        break;
    }
    fail(SI_INVALID_ARGUMENT, "nothing satisfies ", document.what(), ": ", reason, ' ',
         document.path_of(*shapes.choices[cause].schema));
}

void require_exclusive_branches(const Shapes& shapes, const SchemaDocument& document,
                                WorkBudget& budget) {
    Comparison comparison(shapes, budget);
    for (const auto& [schema, branches] : shapes.one_ofs) {
        for (size_t second = 1; second < branches.size(); ++second) {
            budget.spend(second);
            for (size_t first = 0; first < second; ++first) {
                // The shallow comparison finds a tag before the deep one enters recursive members.
                if (comparison.are_exclusive(branches[first], branches[second], 1) ||
                    comparison.are_exclusive(branches[first], branches[second], kMaxTagDepth)) {
                    continue;
                }
                document.refuse(SI_UNSUPPORTED, *schema, "oneOf",
                                "cannot be enforced, as a value may fit both branch ", first,
                                " and branch ", second, "; use \"anyOf\" if that is acceptable");
            }
        }
    }
}

}  // namespace sparkinfer::constraint
