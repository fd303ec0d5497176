#include "chat/constraint/number_rule.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

namespace sparkinfer::constraint {
namespace {

constexpr size_t kWholeDigits = 19;
constexpr size_t kFractionDigits = 20;
// A longer number with a fraction could round to a double beyond an integer bound.
constexpr size_t kWholeDigitsBeforeFraction = 15;
// A double tells apart all numbers that have no more digits than this.
constexpr size_t kSureDigits = 15;

// What the characters so far say about a number.
struct Reading {
    bool negative = false;
    bool in_fraction = false;
    bool nonzero = false;
    uint32_t digits = 0;         // of the current part
    std::array<int, 2> order{};  // of those digits against each bound's: -1, 0 or 1
    uint32_t remainder = 0;      // of all the digits, by the range's unit
    bool has_fraction = false;   // noted only for a range without integers

    auto operator<=>(const Reading& other) const = default;
};

template <class T>
int order_of(T a, T b) {
    return a < b ? -1 : (a > b ? 1 : 0);
}

// 0.99999999999999999999 reads as 1, so an exclusive bound moves to the next double inside.
std::optional<Bound> safe_for_doubles(const std::optional<Bound>& bound, double inwards) {
    if (!bound || !bound->exclusive || bound->value.is_zero() ||
        bound->value.whole.size() > kWholeDigitsBeforeFraction) {
        return bound;
    }
    return Bound{Decimal::of(std::nextafter(bound->value.nearest_double(), inwards))};
}

class NumberReader {
public:
    explicit NumberReader(const NumberRange& range)
        : bounds_{safe_for_doubles(range.low, HUGE_VAL), safe_for_doubles(range.high, -HUGE_VAL)},
          range_(range),
          takes_exponent_(!range.integers && !range.fractions && range.unit == 0) {
        // Read as a double, a longer number could stop being a multiple, or lose its fraction.
        if (range.unit != 0) whole_digits_ = kSureDigits;
        if (range.fractions) whole_digits_ = kSureDigits / 2;
        for (const auto& bound : bounds_) {
            if (!bound || bound->value.is_zero()) continue;
            whole_digits_ = std::max(whole_digits_, bound->value.whole.size() + 1);
            fraction_digits_ = std::max(fraction_digits_, bound->value.fraction.size() + 1);
            takes_exponent_ = false;
        }
        if (range.unit != 0) fraction_digits_ = range.scale;
        if (range.fractions) {
            whole_digits_ = std::min(whole_digits_, kSureDigits - 1);
            fraction_digits_ = std::min(fraction_digits_, kSureDigits - whole_digits_);
        }
    }

    // An exponent keeps a number's sign, so it is safe where only the sign is bounded.
    [[nodiscard]] bool takes_exponent() const { return takes_exponent_; }

    [[nodiscard]] std::optional<Reading> after(Reading reading, char next) {
        if (next == '-') return reading == Reading{} ? std::optional(Reading{true}) : std::nullopt;
        if (next == '.') {
            if (range_.integers || reading.in_fraction || reading.digits == 0 ||
                reading.digits > kWholeDigitsBeforeFraction) {
                return std::nullopt;
            }
            return past_whole_part(reading);
        }
        if (reading.digits == (reading.in_fraction ? fraction_digits_ : whole_digits_)) {
            return std::nullopt;
        }
        if (!reading.in_fraction && reading.digits == 1 && !reading.nonzero) return std::nullopt;
        const std::optional<Bound>& outer = bounds_[reading.negative ? 0 : 1];
        if (!reading.in_fraction && outer && reading.digits > outer->value.whole.size())
            return std::nullopt;
        reading.nonzero |= next != '0';
        reading.has_fraction |= range_.fractions && reading.in_fraction && next != '0';
        if (range_.unit != 0)
            reading.remainder = first_like(range_.remainder_after(reading.remainder, next));
        for (size_t side = 0; side < 2; ++side) {
            if (!bounds_[side] || reading.order[side] != 0) continue;
            const Decimal& bound = bounds_[side]->value;
            const std::string& part = reading.in_fraction ? bound.fraction : bound.whole;
            reading.order[side] =
                order_of(next, reading.digits < part.size() ? part[reading.digits] : '0');
        }
        ++reading.digits;
        return reading;
    }

    [[nodiscard]] bool is_in_range(Reading reading) const {
        if (reading.digits == 0 || (reading.negative && !reading.nonzero)) return false;
        if (!reading.in_fraction) reading = past_whole_part(reading);
        for (uint32_t i = reading.digits; i < range_.scale; ++i)
            reading.remainder = range_.remainder_after(reading.remainder, '0');
        if (reading.remainder != 0 || reading.has_fraction != range_.fractions) return false;
        for (size_t side = 0; side < 2; ++side) {
            if (!bounds_[side]) continue;
            const Decimal& bound = bounds_[side]->value;
            int order = reading.order[side];
            if (order == 0 && reading.digits < bound.fraction.size()) order = -1;
            if (reading.negative != bound.negative) order = 1;
            if (reading.negative) order = -order;
            if (order == 0 ? bounds_[side]->exclusive : (order < 0) == (side == 0)) return false;
        }
        return true;
    }

private:
    // Two remainders are alike if the shortest digits that make them a multiple are the same. This
    // leaves 4 states of the 1,000 that a multiple of 1,000 would have.
    uint32_t first_like(uint32_t remainder) {
        uint32_t shifted = remainder;
        uint64_t endings = 1;
        for (; (range_.unit - shifted) % range_.unit >= endings; endings *= 10)
            shifted = range_.remainder_after(shifted, '0');
        return firsts_.try_emplace({endings, shifted}, remainder).first->second;
    }

    [[nodiscard]] Reading past_whole_part(Reading reading) const {
        for (size_t side = 0; side < 2; ++side) {
            if (!bounds_[side]) continue;
            const size_t digits = std::max<size_t>(bounds_[side]->value.whole.size(), 1);
            if (reading.digits != digits) {
                reading.order[side] = order_of<size_t>(reading.digits, digits);
            }
        }
        reading.in_fraction = true;
        reading.digits = 0;
        return reading;
    }

    std::array<std::optional<Bound>, 2> bounds_;  // low, then high
    const NumberRange& range_;
    std::map<std::pair<uint64_t, uint32_t>, uint32_t> firsts_;
    bool takes_exponent_;
    size_t whole_digits_ = kWholeDigits;
    size_t fraction_digits_ = kFractionDigits;
};

constexpr std::string_view kNumberCharacters = "-.0123456789";

// Two digits neither overflow a double nor reach zero.
StateId add_exponent(Grammar& grammar) {
    const StateId last = grammar.add_end();
    const StateId second = grammar.add_end();
    grammar.edge(second, {'0', '9', last});
    const StateId first = grammar.add_state();
    grammar.edge(first, {'0', '9', second});
    const StateId sign = grammar.add_state();
    grammar[sign].edges = {{'+', '+', first}, {'-', '-', first}, {'0', '9', second}};
    return sign;
}

// Each reading comes after all that lead to it.
bool comes_before(const Reading& a, const Reading& b) {
    return std::tie(a.negative, a.in_fraction, a.digits, a) <
           std::tie(b.negative, b.in_fraction, b.digits, b);
}

}  // namespace

StateId add_number_rule(Grammar& grammar, const NumberRange& range, WorkBudget& budget) {
    NumberReader reader(range);
    std::map<Reading, StateId, decltype(&comes_before)> states(comes_before);
    states.emplace(Reading{}, kNoState);
    for (const auto& [reading, unset] : states) {  // also visits those that it adds
        budget.spend(kStepsPerRecord / 2);
        for (const char next : kNumberCharacters) {
            if (const auto after = reader.after(reading, next)) states.emplace(*after, kNoState);
        }
    }

    // Backwards, so that only readings that can end in the range get a state.
    const StateId exponent = reader.takes_exponent() ? add_exponent(grammar) : kNoState;
    for (auto entry = states.rbegin(); entry != states.rend(); ++entry) {
        State state;
        state.ends = reader.is_in_range(entry->first);
        for (const char next : kNumberCharacters) {
            const auto after = reader.after(entry->first, next);
            const StateId target = after ? states.at(*after) : kNoState;
            if (target == kNoState) continue;
            const Symbol symbol = static_cast<unsigned char>(next);
            if (!state.edges.empty() && state.edges.back().next == target &&
                state.edges.back().last + 1 == symbol) {
                state.edges.back().last = symbol;
            } else {
                state.edges.push_back({symbol, symbol, target});
            }
        }
        if (state.ends && exponent != kNoState) {
            state.edges.insert(state.edges.end(), {{'e', 'e', exponent}, {'E', 'E', exponent}});
        }
        if (!state.ends && state.edges.empty()) continue;
        entry->second = grammar.add_state();
        grammar[entry->second] = std::move(state);
    }
    return states.begin()->second;
}

}  // namespace sparkinfer::constraint
