// Exact numbers, and ranges of them.
#pragma once

#include <compare>
#include <optional>
#include <string>

#include "chat/jinja/value.h"

namespace sparkinfer::constraint {

struct Decimal {
    bool negative = false;  // never for zero
    std::string whole;      // no leading zeros, so empty below one
    std::string fraction;   // no trailing zeros

    // A float becomes the shortest digits that read back as it.
    static Decimal of(const jinja::Value& number);
    static Decimal of(double number);

    [[nodiscard]] bool is_zero() const { return whole.empty() && fraction.empty(); }
    [[nodiscard]] double nearest_double() const;

    std::strong_ordering operator<=>(const Decimal& other) const;
    bool operator==(const Decimal& other) const = default;
};

struct Bound {
    Decimal value;
    bool exclusive = false;

    auto operator<=>(const Bound& other) const = default;
};

constexpr uint32_t kMaxUnit = 1'000'000'000;

struct NumberRange {
    std::optional<Bound> low;
    std::optional<Bound> high;
    bool integers = false;
    bool fractions = false;  // no integers
    // Unless `unit` is zero, the numbers are multiples of unit / 10^scale. For multiples of 0.25,
    // `unit` is 25 and `scale` is 2.
    uint32_t unit = 0;
    uint32_t scale = 0;

    // False if the common multiple has too many digits for an automaton to follow.
    bool keep_multiples_of(const Decimal& number);
    // The remainder by `unit` once a digit has been appended.
    [[nodiscard]] uint32_t remainder_after(uint32_t remainder, char digit) const {
        return static_cast<uint32_t>(
            (uint64_t{10} * remainder + static_cast<uint32_t>(digit - '0')) % unit);
    }
    void raise_low(const Bound& bound);
    void lower_high(const Bound& bound);
    [[nodiscard]] bool contains(const Decimal& number) const;
    [[nodiscard]] bool lies_below(const NumberRange& other) const;

    auto operator<=>(const NumberRange& other) const = default;
};

// Unlike Value::is_number, false for booleans.
inline bool is_json_number(const jinja::Value& value) {
    return value.is_number() && !value.is(jinja::Kind::kBool);
}

}  // namespace sparkinfer::constraint
