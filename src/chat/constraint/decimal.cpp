#include "chat/constraint/decimal.h"

#include <array>
#include <charconv>
#include <numeric>

#include "platform/error.h"

namespace sparkinfer::constraint {
namespace {

Decimal parse(std::string_view text) {
    const bool minus = text.starts_with('-');
    text.remove_prefix(minus ? 1 : 0);
    const size_t point = std::min(text.find('.'), text.size());
    Decimal number;
    number.whole = text.substr(0, point);
    number.whole.erase(0, number.whole.find_first_not_of('0'));
    if (point < text.size()) number.fraction = text.substr(point + 1);
    number.fraction.erase(number.fraction.find_last_not_of('0') + 1);
    number.negative = minus && !number.is_zero();
    return number;
}

std::strong_ordering compare_sizes(const Decimal& a, const Decimal& b) {
    if (a.whole.size() != b.whole.size()) return a.whole.size() <=> b.whole.size();
    return a.whole != b.whole ? a.whole <=> b.whole : a.fraction <=> b.fraction;
}

}  // namespace

Decimal Decimal::of(const jinja::Value& number) {
    if (number.is(jinja::Kind::kFloat)) return of(number.as_real());
    if (number.is(jinja::Kind::kLongInteger)) return parse(number.long_digits());
    return parse(concat(number.as_integer()));
}

Decimal Decimal::of(double number) {
    std::array<char, 400> text{};  // the longest double has 327 characters
    const auto written =
        std::to_chars(text.data(), text.data() + text.size(), number, std::chars_format::fixed);
    return parse({text.data(), written.ptr});
}

double Decimal::nearest_double() const {
    const std::string text = concat(negative ? "-0" : "0", whole, '.', fraction, '0');
    double number = 0;
    std::from_chars(text.data(), text.data() + text.size(), number);
    return number;
}

std::strong_ordering Decimal::operator<=>(const Decimal& other) const {
    if (negative != other.negative) return other.negative <=> negative;
    return negative ? compare_sizes(other, *this) : compare_sizes(*this, other);
}

void NumberRange::raise_low(const Bound& bound) {
    if (!low || bound.value > low->value || (bound.value == low->value && bound.exclusive)) {
        low = bound;
    }
}

void NumberRange::lower_high(const Bound& bound) {
    if (!high || bound.value < high->value || (bound.value == high->value && bound.exclusive)) {
        high = bound;
    }
}

bool NumberRange::keep_multiples_of(const Decimal& number) {
    constexpr size_t kMaxScale = 20;
    const std::string digits = number.whole + number.fraction;
    uint64_t own = unit, other = UINT64_MAX;  // stays so if the digits overflow
    std::from_chars(digits.data(), digits.data() + digits.size(), other);
    for (; scale < number.fraction.size() && own <= kMaxUnit; ++scale) own *= 10;
    for (size_t i = number.fraction.size(); i < scale && other <= kMaxUnit; ++i) other *= 10;
    if (std::max(own, other) > kMaxUnit || scale > kMaxScale) return false;
    const uint64_t common = own == 0 ? other : std::lcm(own, other);
    unit = static_cast<uint32_t>(common);
    return common <= kMaxUnit;
}

bool NumberRange::contains(const Decimal& number) const {
    const NumberRange point{.low = Bound{number}, .high = Bound{number}};
    if (lies_below(point) || point.lies_below(*this)) return false;
    if (number.fraction.empty() ? fractions : integers) return false;
    if (unit == 0) return true;
    if (number.fraction.size() > scale) return false;
    uint32_t remainder = 0;
    for (const char digit :
         number.whole + number.fraction + std::string(scale - number.fraction.size(), '0'))
        remainder = remainder_after(remainder, digit);
    return remainder == 0;
}

bool NumberRange::lies_below(const NumberRange& other) const {
    if (!high || !other.low) return false;
    if (high->value != other.low->value) return high->value < other.low->value;
    return high->exclusive || other.low->exclusive;
}

}  // namespace sparkinfer::constraint
