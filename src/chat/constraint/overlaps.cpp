#include "chat/constraint/overlaps.h"

#include <algorithm>

#include "chat/constraint/shape_checks.h"

namespace sparkinfer::constraint {
namespace {

// How far into containers a oneOf's branches are compared.
constexpr uint32_t kMaxTagDepth = 3;

// `misses(a, b)` is true if no value that a reply writes for `a` is valid under `b`. A reply has
// fewer forms than its schema allows, so the two cannot be swapped.
class Comparison {
public:
    Comparison(const Shapes& shapes, WorkBudget& budget) : shapes_(shapes), budget_(budget) {}

    bool misses(const Shape& written, ChoiceId other, uint32_t depth) {
        const Choice& choice = shapes_.choices[other];
        return !choice.narrowed_by && std::ranges::all_of(choice.shapes, [&](ShapeId id) {
            return misses(written, shapes_.shapes[id], depth);
        });
    }

private:
    // Every pair of branches is compared, but most comparisons are far cheaper than a step.
    void count(size_t comparisons) {
        constexpr size_t kComparisonsPerStep = 4;
        unpaid_ += comparisons;
        budget_.spend(unpaid_ / kComparisonsPerStep);
        unpaid_ %= kComparisonsPerStep;
    }

    bool misses(ChoiceId written, ChoiceId other, uint32_t depth) {
        count(1 + shapes_.choices[written].shapes.size() / 16);
        return std::ranges::all_of(shapes_.usable_shapes(written), [&](ShapeId id) {
            return misses(shapes_.shapes[id], other, depth);
        });
    }

    bool misses(const Shape& written, const Shape& other, uint32_t depth) {
        count(1);
        for (const Shape* shape : {&written, &other}) {
            const auto* constant = std::get_if<ConstantShape>(&shape->form);
            if (constant && constant->value->is_string())
                count(constant->value->as_view().size() / 32);
        }
        const auto* other_string = std::get_if<StringShape>(&other.form);
        const bool is_known = !other_string || !other_string->is_subset;
        if (const auto* constant = std::get_if<ConstantShape>(&written.form)) {
            return is_known ? !admits_scalar(other, *constant->value)
                            : !constant->value->is_string();
        }
        if (const auto* constant = std::get_if<ConstantShape>(&other.form))
            return !admits_scalar(written, *constant->value);
        if (written.form.index() != other.form.index()) return true;
        if (other_string)
            return is_known && misses(std::get<StringShape>(written.form), *other_string);
        if (const auto* range = std::get_if<NumberRange>(&written.form))
            return misses(*range, std::get<NumberRange>(other.form));
        if (const auto* array = std::get_if<ArrayShape>(&written.form))
            return misses(*array, std::get<ArrayShape>(other.form), depth);
        return misses(std::get<ObjectShape>(written.form), std::get<ObjectShape>(other.form),
                      depth);
    }

    static bool misses(Length a, Length b) { return a.max < b.min || b.max < a.min; }

    static bool misses(const NumberRange& a, const NumberRange& b) {
        return a.lies_below(b) || b.lies_below(a) || (a.integers && b.fractions) ||
               (a.fractions && b.integers);
    }

    bool misses(const StringShape& a, const StringShape& b) {
        return misses(a.length, b.length) ||
               (a.texts && b.texts && a.texts->within(*b.texts, budget_).empty());
    }

    bool misses(const ArrayShape& a, const ArrayShape& b, uint32_t depth) {
        if (misses(a.length, b.length)) return true;
        const size_t told_apart = std::max(a.prefix.size(), b.prefix.size()) + 1;
        const size_t needed = std::max(a.length.min, b.length.min);
        for (size_t i = 0; depth > 0 && i < std::min(needed, told_apart); ++i) {
            if (misses(a.item(i), b.item(i), depth - 1)) return true;
        }
        return false;
    }

    bool misses(const ObjectShape& a, const ObjectShape& b, uint32_t depth) {
        if (misses(a.count, b.count)) return true;
        if (depth == 0 || b.is_subset) return false;
        const auto tells_apart = [&](const Property& property) {
            if (!property.required) return false;
            count(1 + (a.properties.size() + b.properties.size()) / 16);
            const std::optional<ChoiceId> own = a.value_of(property.name),
                                          others = b.value_of(property.name);
            const bool is_listed = std::ranges::count(a.properties, property.name, &Property::name);
            if (!own || !others || (!is_listed && !a.others_with(property.name)->is_invited))
                return true;
            return misses(*own, *others, depth - 1);
        };
        return std::ranges::any_of(a.properties, tells_apart) ||
               std::ranges::any_of(b.properties, [&](const Property& property) {
                   return !property.is_only_tag && tells_apart(property);
               });
    }

    const Shapes& shapes_;
    WorkBudget& budget_;
    size_t unpaid_ = 0;
};

}  // namespace

bool add_overlaps(const Shapes& shapes, Overlaps& overlaps, WorkBudget& budget) {
    std::set<ShapeId> written;
    for (ChoiceId id = 0; id < shapes.choices.size() && !shapes.one_ofs.empty(); ++id) {
        for (const ShapeId shape : shapes.usable_shapes(id)) written.insert(shape);
    }
    Comparison comparison(shapes, budget);
    bool has_added = false;
    for (const ShapeId id : written) {
        const Shape& shape = shapes.shapes[id];
        for (const Branch& branch : shape.branches) {
            const std::vector<ChoiceId>& all = shapes.one_ofs.at(branch.first);
            std::set<uint32_t>& known = overlaps[branch];
            budget.spend(all.size() / 16);
            for (uint32_t other = 0; other < all.size(); ++other) {
                // The shallow comparison finds a tag before the deep one enters recursive members.
                if (other == branch.second || known.contains(other) ||
                    comparison.misses(shape, all[other], 1) ||
                    comparison.misses(shape, all[other], kMaxTagDepth)) {
                    continue;
                }
                known.insert(other);
                has_added = true;
            }
        }
    }
    return has_added;
}

}  // namespace sparkinfer::constraint
