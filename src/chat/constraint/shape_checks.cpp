#include "chat/constraint/shape_checks.h"

#include <algorithm>
#include <map>
#include <set>

#include "chat/constraint/number_rule.h"
#include "text/utf8.h"

namespace sparkinfer::constraint {
namespace {

using jinja::Value;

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

// Whether the object can have as many members as it needs, and as few.
bool can_be_counted(const Shapes& shapes, const ObjectShape& object) {
    const bool has_others = std::ranges::any_of(
        object.others, [&](const OtherMembers& each) { return shapes.is_written(each); });
    const auto most = std::ranges::count_if(object.properties, [&](const Property& property) {
        return shapes.choices[property.value].satisfiable;
    });
    return std::ranges::count(object.properties, true, &Property::required) <= object.count.max &&
           most + (has_others ? 1 : 0) >= object.count.min && object.count.min <= object.count.max;
}

class Validator {
public:
    Validator(const Shapes& shapes, WorkBudget& budget) : shapes_(shapes), budget_(budget) {}

    bool admits_member(const ObjectShape& object, std::string_view key, const Value& value) {
        const std::optional<ChoiceId> choice = object.value_of(key);
        return choice && admits(*choice, value);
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
        return object.count.contains(members.size()) &&
               std::ranges::none_of(object.properties, [&](const Property& property) {
                   return property.required && members.find(property.name) == nullptr;
               });
    }

    bool admits(const ArrayShape& array, const jinja::List& items) {
        for (size_t i = 0; i < items.size(); ++i) {
            if (!admits(array.item(i), items[i])) return false;
        }
        return array.length.contains(items.size());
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
        return scalar.is_string() && string->length.contains(count_code_points(scalar.as_view())) &&
               (!string->texts || string->texts->contains(scalar.as_view()));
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
                entry->second = add_number_rule(trial, *range, budget) != kNoState;
            }
            return entry->second;
        }
        if (const auto* string = std::get_if<StringShape>(&shape.form)) {
            return string->texts ? string->texts->has_text_within(string->length.max)
                                 : string->length.min <= string->length.max;
        }
        const auto* array = std::get_if<ArrayShape>(&shape.form);
        const auto* object = std::get_if<ObjectShape>(&shape.form);
        return (!array || array->length.min <= array->length.max) &&
               (!object || can_be_counted(shapes, *object)) && !missing_part(shapes, shape);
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
    const Value* place = &document.root();
    const Value* narrowed_by = shapes.choices[cause].narrowed_by;
    for (std::set<ChoiceId> seen{cause}; !shapes.choices[cause].shapes.empty();) {
        const auto part = missing_part(shapes, shapes.shapes[shapes.choices[cause].shapes.front()]);
        if (!part) break;
        cause = *part;
        if (shapes.choices[cause].schema) place = shapes.choices[cause].schema;
        if (!narrowed_by) narrowed_by = shapes.choices[cause].narrowed_by;
        if (seen.insert(cause).second) continue;
        reason = "a value would have to hold itself without end at";
        break;
    }
    if (narrowed_by) {
        fail(SI_UNSUPPORTED, R"("not", "if" or "oneOf" cannot be enforced in )", document.what(),
             ": no value was found that fails ", document.path_of(*narrowed_by));
    }
    fail(SI_INVALID_ARGUMENT, "nothing satisfies ", document.what(), ": ", reason, ' ',
         document.path_of(*place));
}

}  // namespace sparkinfer::constraint
