#include "chat/constraint/shapes.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "chat/constraint/alternatives.h"
#include "chat/constraint/container_shapes.h"
#include "chat/constraint/number_shapes.h"
#include "chat/constraint/overlaps.h"
#include "chat/constraint/shape_checks.h"
#include "chat/constraint/unique_arrays.h"

namespace sparkinfer::constraint {
namespace {

using jinja::Value;

// A conjunction whose terms are being opened.
struct Expansion {
    struct Pending {
        Term term;
        uint32_t depth;
    };

    Terms settled;  // all simple
    uint32_t types = kAllTypes;
    std::vector<Pending> pending;  // the next is last
    // Schemas to fail wait for all other terms, which rule out many of the ways to do so.
    // Conditions wait too, so that the properties that they test keep their places.
    std::vector<Pending> postponed;

    void add(const Terms& terms, uint32_t depth) {
        for (const Term& term : std::views::reverse(terms)) {
            const bool waits = term.role == Role::kFailed || term.role == Role::kCondition ||
                               term.role == Role::kDependency;
            (waits ? postponed : pending).push_back({term, depth});
        }
    }

    [[nodiscard]] bool implies(const Term& term) const {
        return term.role == Role::kTypes ? (types & ~term.number) == 0
                                         : std::ranges::find(settled, term) != settled.end();
    }

    // False if it plainly contradicts the terms so far.
    bool settle(const Term& term, WorkBudget& budget) {
        if (!implies(term)) settled.push_back(term);
        types &= types_allowed_by(term);
        if (types != kObjectType || term.role != Role::kAbsent) return types != 0;
        const std::vector<std::string_view> required = required_names(settled);
        budget.spend(required.size() / 4);
        return std::ranges::find(required, term.name) == required.end();
    }
};

const std::array<Value, 3>& null_and_booleans() {
    static const std::array kValues = {Value::none(), Value::boolean(true), Value::boolean(false)};
    return kValues;
}

// Works through a list of choices, not by recursion, so a schema's depth costs no stack.
class ShapeReader final : PartReader {
public:
    ShapeReader(const SchemaDocument& source, SchemaTexts& known_texts, TermOpener& opener,
                WorkBudget& work)
        : PartReader(source, known_texts, work), opener_(opener) {}

    Shapes read() && {
        choice_for({{Role::kSchema, &document.root()}});
        for (ChoiceId id = 0; id < result_.choices.size(); ++id) {
            Choice choice = expand(*choice_terms_[id]);
            result_.choices[id] = std::move(choice);
        }
        return std::move(result_);
    }

private:
    ChoiceId choice_for(Terms terms) override {
        budget.spend(kStepsPerRecord + terms.size());
        const auto [entry, is_new] =
            choices_.try_emplace(std::move(terms), static_cast<ChoiceId>(result_.choices.size()));
        if (is_new) {
            result_.choices.emplace_back();
            choice_terms_.push_back(&entry->first);
        }
        return entry->second;
    }

    // The choice is listed too, so that its branches are checked for overlaps.
    std::vector<Shape> strings_for(Terms terms) override {
        terms.push_back({.role = Role::kTypes, .number = kStringType});
        choice_for(terms);
        std::vector<Shape> shapes;
        for (const ShapeId id : expand(terms).shapes) {
            result_.shapes[id].incidental = false;
            shapes.push_back(result_.shapes[id]);
        }
        return shapes;
    }

    Choice expand(const Terms& terms) {
        Choice choice{.shapes = {}, .schema = terms.empty() ? nullptr : terms.front().value};
        std::vector<Expansion> open(1);
        open.front().add(terms, 0);
        while (!open.empty()) {
            Expansion expansion = std::move(open.back());
            open.pop_back();
            if (!settle(expansion, open, choice)) continue;
            const std::vector<ShapeId>& found = shapes_for(expansion);
            choice.shapes.insert(choice.shapes.end(), found.begin(), found.end());
        }
        std::ranges::sort(choice.shapes);
        choice.shapes.erase(std::ranges::unique(choice.shapes).begin(), choice.shapes.end());
        return choice;
    }

    // False if the expansion has no values, or gave way to alternatives in `open`.
    bool settle(Expansion& expansion, std::vector<Expansion>& open, Choice& choice) {
        while (!expansion.pending.empty() || !expansion.postponed.empty()) {
            budget.spend(1 + expansion.settled.size());
            auto& waiting = expansion.pending.empty() ? expansion.postponed : expansion.pending;
            const auto [term, depth] = waiting.back();
            waiting.pop_back();
            if (term.is_simple()) {
                if (!expansion.settle(term, budget)) return false;
                continue;
            }
            const auto [ways, narrowed_by] =
                opener_.open(term, expansion.settled, expansion.types, depth);
            const auto is_met = [&](const Terms& way) {
                budget.spend(way.size());
                return std::ranges::all_of(
                    way, [&](const Term& each) { return expansion.implies(each); });
            };
            if (std::ranges::any_of(ways, is_met)) continue;
            if (narrowed_by) choice.narrowed_by = narrowed_by;
            const bool is_schema = term.role == Role::kSchema || term.role == Role::kFailed;
            const uint32_t next_depth = depth + (is_schema ? 1 : 0);
            if (ways.size() == 1) {
                expansion.add(ways.front(), next_depth);
                continue;
            }
            for (const Terms& way : std::views::reverse(ways)) {
                budget.spend(kStepsPerRecord + expansion.settled.size() + expansion.pending.size() +
                             expansion.postponed.size());
                open.emplace_back(expansion).add(way, next_depth);
            }
            return false;
        }
        return true;
    }

    const std::vector<ShapeId>& shapes_for(const Expansion& expansion) {
        const auto [entry, is_new] = shapes_.try_emplace(expansion.settled);
        if (!is_new) return entry->second;
        const std::vector<Branch> branches = note_branches(expansion.settled);
        for (Shape& shape : make_shapes(expansion.settled, expansion.types)) {
            budget.spend(kStepsPerRecord + branches.size());
            shape.branches = branches;
            entry->second.push_back(static_cast<ShapeId>(result_.shapes.size()));
            result_.shapes.push_back(std::move(shape));
        }
        return entry->second;
    }

    std::vector<Branch> note_branches(const Terms& terms) {
        std::vector<Branch> branches;
        for (const Term& term : terms) {
            if (term.role != Role::kBranch) continue;
            branches.emplace_back(term.value, term.number);
            const auto [entry, is_new] = result_.one_ofs.try_emplace(term.value);
            if (!is_new) continue;
            for (const Value& branch : items_of(*term.value, "oneOf"))
                entry->second.push_back(choice_for({{Role::kSchema, &branch}}));
        }
        return branches;
    }

    std::vector<Shape> make_shapes(const Terms& terms, uint32_t types) {
        uint32_t stated = kAllTypes, mentioned = 0;
        const Value* scalar = nullptr;
        for (const Term& term : terms) {
            if (term.role == Role::kOwnKeywords) mentioned |= mentioned_types(*term.value);
            if (term.role == Role::kOwnKeywords || term.role == Role::kConstant)
                stated &= types_allowed_by(term);
            if (term.role != Role::kConstant || !is_scalar(*term.value)) continue;
            if (term.value->is_string()) budget.spend_on(term.value->as_view());
            if (scalar && !are_equal_scalars(*scalar, *term.value)) return {};
            scalar = term.value;
        }

        std::vector<Shape> shapes;
        const uint32_t meant = stated == kAllTypes && mentioned != 0 ? mentioned : kAllTypes;
        const auto add = [&](uint32_t type, auto form) {
            Shape shape{std::move(form), (meant & type) == 0};
            if (scalar && !admits_scalar(shape, *scalar)) return;
            if (scalar) shape.form = ConstantShape{scalar};
            shapes.push_back(std::move(shape));
        };
        for (const Value& constant : null_and_booleans()) {
            const uint32_t type = constant.is_absent() ? kNullType : kBooleanType;
            const auto bars = [&](const Term& term) {
                return term.role == Role::kOtherThan && are_equal_scalars(*term.value, constant);
            };
            if ((types & type) != 0 && std::ranges::none_of(terms, bars))
                add(type, ConstantShape{&constant});
        }
        if ((types & kNumberTypes) != 0) {
            for (NumberRange& range : number_ranges(terms, types, document))
                add(kNumberTypes, std::move(range));
        }
        if ((types & kStringType) != 0)
            add(kStringType, texts.string_shape(terms, scalar != nullptr));
        if ((types & kArrayType) != 0) add(kArrayType, make_array(terms, *this));
        if ((types & kObjectType) != 0) add(kObjectType, make_object(terms, *this));
        return shapes;
    }

    TermOpener& opener_;
    Shapes result_;
    std::map<Terms, ChoiceId> choices_;
    std::vector<const Terms*> choice_terms_;
    std::map<Terms, std::vector<ShapeId>> shapes_;
};

}  // namespace

const OtherMembers* ObjectShape::others_with(std::string_view key) const {
    const auto found = std::ranges::find_if(
        others, [&](const OtherMembers& each) { return !each.keys || each.keys->contains(key); });
    return found != others.end() ? &*found : nullptr;
}

std::optional<ChoiceId> ObjectShape::value_of(std::string_view key) const {
    const auto listed = std::ranges::find(properties, key, &Property::name);
    if (listed != properties.end()) return listed->value;
    const OtherMembers* found = others_with(key);
    return found ? std::optional(found->value) : std::nullopt;
}

std::vector<ShapeId> Shapes::usable_shapes(ChoiceId id) const {
    std::vector<ShapeId> meant;
    std::vector<ShapeId> incidental;
    for (const ShapeId shape_id : choices[id].shapes) {
        const Shape& shape = shapes[shape_id];
        if (shape.satisfiable) (shape.incidental ? incidental : meant).push_back(shape_id);
    }
    return meant.empty() ? incidental : meant;
}

// A "oneOf" is first read as an "anyOf". Wherever a reply for one branch might fit another too, it
// is read again with the condition that it fails that other. Most need no second reading.
Shapes read_shapes(const SchemaDocument& document) {
    WorkBudget budget(document.what());
    SchemaTexts texts(document, budget);
    Overlaps overlaps;
    TermOpener opener(document, texts, overlaps, budget);
    while (true) {
        Shapes shapes = ShapeReader(document, texts, opener, budget).read();
        limit_unique_arrays(shapes, budget);
        mark_satisfiable(shapes, budget);
        require_satisfiable_root(shapes, document);
        require_enforceable_uniqueness(shapes, document, budget);
        if (!add_overlaps(shapes, overlaps, budget)) return shapes;
    }
}

}  // namespace sparkinfer::constraint
