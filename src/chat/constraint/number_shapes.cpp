#include "chat/constraint/number_shapes.h"

#include <set>

namespace sparkinfer::constraint {
namespace {

using jinja::Value;

void read_bounds(const Term& term, bool is_low, NumberRange& range) {
    const std::string_view keyword = is_low ? "minimum" : "maximum";
    const std::string_view exclusive_keyword = is_low ? "exclusiveMinimum" : "exclusiveMaximum";
    const auto read = [&](std::string_view name, bool is_exclusive) {
        const Value* bound = find_keyword(*term.value, name);
        const bool is_broken = term.role == Role::kBroken;
        if (!bound || !is_json_number(*bound) || (is_broken && term.name != name)) return;
        const Bound limit{Decimal::of(*bound), is_exclusive != is_broken};
        is_low != is_broken ? range.raise_low(limit) : range.lower_high(limit);
    };
    const Value* flag = find_keyword(*term.value, exclusive_keyword);  // a boolean in draft 4
    read(keyword, flag && flag->is(jinja::Kind::kBool) && flag->is_true());
    read(exclusive_keyword, true);
    read(is_low ? "ge" : "le", false);
    read(is_low ? "gt" : "lt", true);
}

}  // namespace

std::vector<NumberRange> number_ranges(const Terms& terms, uint32_t types,
                                       const SchemaDocument& document) {
    NumberRange range;
    range.integers = (types & kFractionType) == 0;
    range.fractions = (types & kIntegerType) == 0;
    std::set<Decimal> holes;
    for (const Term& term : terms) {
        if (term.role == Role::kOwnKeywords || term.role == Role::kBroken) {
            read_bounds(term, true, range);
            read_bounds(term, false, range);
        }
        if (term.role == Role::kOtherThan && is_json_number(*term.value))
            holes.insert(Decimal::of(*term.value));
        for (const std::string_view keyword : {"multipleOf", "multiple_of"}) {
            const Value* step = keyword_of(term, keyword);
            if (!step || range.keep_multiples_of(Decimal::of(*step))) continue;
            document.refuse(SI_UNSUPPORTED, *term.value, keyword,
                            "cannot be enforced: the smallest multiple has too many digits");
        }
    }
    std::vector<NumberRange> ranges;
    for (const Decimal& hole : holes) {
        ranges.emplace_back(range).lower_high({hole, true});
        range.raise_low({hole, true});
    }
    ranges.push_back(std::move(range));
    return ranges;
}

}  // namespace sparkinfer::constraint
