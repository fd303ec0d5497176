#include "chat/constraint/unique_arrays.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "chat/constraint/json_rules.h"

namespace sparkinfer::constraint {
namespace {

using jinja::Value;

// Each count below stops once it has reached `enough`.

uint64_t count_integers(const NumberRange& range, uint64_t enough, WorkBudget& budget) {
    constexpr double kLargest = 1e14;  // Doubles count exactly up to here.
    const double low =
        range.low ? std::max(range.low->value.nearest_double(), -kLargest) : -kLargest;
    const double high =
        range.high ? std::min(range.high->value.nearest_double(), kLargest) : kLargest;
    uint64_t count = 0;
    if (low > high) return count;
    for (int64_t each = std::llround(low); each <= std::llround(high) && count < enough; ++each) {
        budget.spend(kStepsPerRecord);
        count += range.contains(Decimal::of(Value::integer(each))) ? 1 : 0;
    }
    return count;
}

uint64_t count_strings(const StringShape& string, uint64_t enough, WorkBudget& budget) {
    if (!string.texts) return string.length.max == 0 ? 1 : enough;
    const std::vector<TextSet::State>& states = string.texts->states();
    uint64_t count = 0;
    // The number of texts of the present length that lead to each state.
    std::map<uint32_t, uint64_t> ways = {{0, 1}};
    for (uint64_t length = 0; length <= string.length.max && !ways.empty() && count < enough;
         ++length) {
        for (const auto& [id, texts] : std::exchange(ways, {})) {
            budget.spend(1 + states[id].moves.size());
            if (states[id].ends) count += texts;
            for (const auto [first, last, next] : states[id].moves)
                ways[next] = std::min(enough, ways[next] + texts * (last - first + 1));
        }
    }
    return count;
}

void require_enforceable(const ArrayShape& array, const Shapes& shapes,
                         const SchemaDocument& document, WorkBudget& budget) {
    const auto require = [&](bool holds, std::string_view reason) {
        if (holds) return;
        document.refuse(SI_UNSUPPORTED, *array.unique_by, "uniqueItems", "cannot be enforced ",
                        reason);
    };
    require(array.prefix.empty(), "where items have schemas by their position");
    const std::vector<ShapeId> ids = shapes.usable_shapes(array.rest);
    const std::vector<const Value*> constants = distinct_constants(shapes, ids, budget);
    const bool has_floats = std::ranges::any_of(
        constants, [](const Value* constant) { return constant->is(jinja::Kind::kFloat); });

    // The shapes may have values in common, so only the largest count is sure.
    const uint64_t enough = array.length.min;
    uint64_t count = constants.size();
    for (const ShapeId id : ids) {
        const auto& form = shapes.shapes[id].form;
        if (std::holds_alternative<ConstantShape>(form)) continue;
        const auto* string = std::get_if<StringShape>(&form);
        const auto* range = std::get_if<NumberRange>(&form);
        require(string != nullptr || (range != nullptr && range->integers && !has_floats),
                "unless the items are strings, integers or constants");
        if (enough <= 1) continue;
        count = std::max(count, string != nullptr ? count_strings(*string, enough, budget)
                                                  : count_integers(*range, enough, budget));
    }
    require(enough <= 1 || count >= enough, R"(with fewer different items than "minItems")");
}

}  // namespace

std::vector<const Value*> distinct_constants(const Shapes& shapes, std::span<const ShapeId> ids,
                                             WorkBudget& budget) {
    std::vector<const Value*> constants;
    std::set<Decimal> numbers;
    std::set<std::string> others;
    for (const ShapeId id : ids) {
        const auto* constant = std::get_if<ConstantShape>(&shapes.shapes[id].form);
        if (constant == nullptr) continue;
        const Value& value = *constant->value;
        const std::string spelling = spelling_of(value);
        budget.spend_on(spelling);
        const bool is_new = is_json_number(value) ? numbers.insert(Decimal::of(value)).second
                                                  : others.insert(spelling).second;
        if (is_new) constants.push_back(&value);
    }
    return constants;
}

void limit_unique_arrays(Shapes& shapes, WorkBudget& budget) {
    const auto is_constant = [&](ShapeId id) {
        return std::holds_alternative<ConstantShape>(shapes.shapes[id].form);
    };
    for (Shape& shape : shapes.shapes) {
        auto* array = std::get_if<ArrayShape>(&shape.form);
        if (array == nullptr || !array->needs_unique_items() || !array->prefix.empty()) continue;
        const std::vector<ShapeId>& ids = shapes.choices[array->rest].shapes;
        if (!std::ranges::all_of(ids, is_constant)) continue;
        const size_t count = distinct_constants(shapes, ids, budget).size();
        array->length.max = std::min(array->length.max, static_cast<uint32_t>(count));
    }
}

void require_enforceable_uniqueness(const Shapes& shapes, const SchemaDocument& document,
                                    WorkBudget& budget) {
    for (const Shape& shape : shapes.shapes) {
        const auto* array = std::get_if<ArrayShape>(&shape.form);
        if (array != nullptr && array->needs_unique_items() && shape.satisfiable)
            require_enforceable(*array, shapes, document, budget);
    }
}

}  // namespace sparkinfer::constraint
