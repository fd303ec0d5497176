#include "chat/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "chat/jinja/display.h"
#include "chat/jinja/formatting.h"
#include "chat/jinja/strings.h"

namespace sparkinfer::jinja {
namespace {

[[noreturn]] void mismatch(std::string_view action, const Value& left, const Value& right) {
    left.require_defined();
    right.require_defined();
    raise("cannot ", action, " '", left.type_name(), "' and '", right.type_name(), "'");
}

void require_no_overflow(bool overflow) {
    if (overflow) raise("arithmetic on integers beyond 64 bits is not supported");
}

int64_t integer_power(int64_t base, int64_t exponent) {
    int64_t result = 1;
    while (exponent > 0) {
        if (exponent % 2 == 1) require_no_overflow(__builtin_mul_overflow(result, base, &result));
        exponent /= 2;
        if (exponent > 0) require_no_overflow(__builtin_mul_overflow(base, base, &base));
    }
    return result;
}

int64_t integer_arithmetic(Operator op, int64_t a, int64_t b) {
    int64_t result = 0;
    switch (op) {
        case Operator::kAdd: require_no_overflow(__builtin_add_overflow(a, b, &result)); break;
        case Operator::kSubtract: require_no_overflow(__builtin_sub_overflow(a, b, &result)); break;
        case Operator::kMultiply: require_no_overflow(__builtin_mul_overflow(a, b, &result)); break;
        case Operator::kPower: return integer_power(a, b);
        default:
            require_no_overflow(a == INT64_MIN && b == -1);
            // Python rounds down, so a remainder has the divisor's sign.
            const int64_t adjust = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;
            return op == Operator::kModulo ? a % b + adjust * b : a / b - adjust;
    }
    return result;
}

double real_arithmetic(Operator op, double a, double b) {
    switch (op) {
        case Operator::kAdd: return a + b;
        case Operator::kSubtract: return a - b;
        case Operator::kMultiply: return a * b;
        case Operator::kDivide: return a / b;
        case Operator::kPower: return std::pow(a, b);
        default:
            double remainder = std::fmod(a, b);
            if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
            return op == Operator::kModulo ? std::copysign(remainder, b)
                                           : std::round((a - remainder) / b);
    }
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
    if (!left.is_number() || !right.is_number()) mismatch("do arithmetic on", left, right);
    if (op >= Operator::kDivide && op <= Operator::kModulo && !right.is_true()) {
        raise("division by zero");
    }
    if (left.is(Kind::kFloat) || right.is(Kind::kFloat) || op == Operator::kDivide ||
        (op == Operator::kPower && right.as_real() < 0)) {
        return Value::real(real_arithmetic(op, left.as_real(), right.as_real()));
    }
    return Value::integer(integer_arithmetic(op, left.as_integer(), right.as_integer()));
}

Value add(const Value& left, const Value& right) {
    if (left.is_string() && right.is_string()) {
        const bool markup = left.is_markup() || right.is_markup();
        Text sum;
        for (const Value* part : {&left, &right}) {
            sum.append(markup && !part->is_markup() ? escape_html(part->as_text())
                                                    : part->as_text());
        }
        return markup ? Value::markup(std::move(sum)) : Value(std::move(sum));
    }
    if (left.has_items() && left.kind() == right.kind()) {
        List items = left.as_list();
        items.insert(items.end(), right.as_list().begin(), right.as_list().end());
        return {std::move(items), left.kind()};
    }
    if (!left.is_number() || !right.is_number()) mismatch("add", left, right);
    return arithmetic(Operator::kAdd, left, right);
}

Value multiply(const Value& left, const Value& right) {
    if (left.is_integral() && (right.is_string() || right.has_items()))
        return multiply(right, left);
    if (left.is_string()) return repeat(left.as_text(), right.as_integer());
    if (!left.has_items()) return arithmetic(Operator::kMultiply, left, right);
    const List& once = left.as_list();
    List items;
    for (int64_t count = right.as_integer(); count > 0 && !once.empty(); --count) {
        require_item_count(items.size() + once.size());
        items.insert(items.end(), once.begin(), once.end());
    }
    return {std::move(items), left.kind()};
}

bool contains(const Value& container, const Value& item, Context& context) {
    if (!container.is_defined()) return false;
    if (container.is_string()) {
        spend_on_search(container.as_view(), item.as_view(), context);
        return container.as_view().find(item.as_view()) != std::string_view::npos;
    }
    if (container.is(Kind::kDict)) {
        context.spend(item.weight());
        return container.as_dict().find(item) != nullptr;
    }
    if (!container.has_items()) raise("'", container.type_name(), "' object is not a container");
    return std::ranges::any_of(container.as_list(),
                               [&](const Value& other) { return equal(item, other, context); });
}

bool equal_dicts(const Dict& left, const Dict& right, Context& context) {
    return left.size() == right.size() &&
           std::ranges::all_of(left.entries(), [&](const Dict::Entry& entry) {
               context.spend(entry.first.weight());
               const Value* other = right.find(entry.first);
               return other != nullptr && equal(entry.second, *other, context);
           });
}

Value make(Operator op, const Value& left, const Value& right, Context& context) {
    if (op == Operator::kAdd) return add(left, right);
    if (op == Operator::kMultiply) return multiply(left, right);
    if (op == Operator::kModulo && left.is_string()) {
        return percent_format(left.as_text(), right, context);
    }
    if (op != Operator::kConcatenate) return arithmetic(op, left, right);
    Text text = to_text(left);
    text.append(to_text(right));
    return text;
}

}  // namespace

bool equal(const Value& left, const Value& right, Context& context) {
    context.spend(kItemCost);
    if (left.is_integral() && right.is_integral()) return left.as_integer() == right.as_integer();
    if (left.is_number() && right.is_number()) return left.as_real() == right.as_real();
    if (left.kind() != right.kind()) return false;
    if (left.is_absent() || left.is_same(right)) return true;
    if (left.is_string()) {
        if (left.as_view().size() != right.as_view().size()) return false;
        context.spend(left.weight());
        return left.as_view() == right.as_view();
    }
    if (left.is(Kind::kDict)) return equal_dicts(left.as_dict(), right.as_dict(), context);
    return left.has_items() &&
           std::ranges::equal(left.as_list(), right.as_list(),
                              [&](const Value& a, const Value& b) { return equal(a, b, context); });
}

bool less(const Value& left, const Value& right, Context& context) {
    context.spend(kItemCost);
    if (left.is_integral() && right.is_integral()) return left.as_integer() < right.as_integer();
    if (left.is_number() && right.is_number()) return left.as_real() < right.as_real();
    if (left.is_string() && right.is_string()) {
        context.spend(std::min(left.weight(), right.weight()));
        return left.as_view() < right.as_view();
    }
    if (!left.has_items() || left.kind() != right.kind()) mismatch("order", left, right);
    const List& a = left.as_list();
    const List& b = right.as_list();
    for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
        if (!equal(a[i], b[i], context)) return less(a[i], b[i], context);
    }
    return a.size() < b.size();
}

Value apply(Operator op, const Value& left, const Value& right, Context& context) {
    switch (op) {
        case Operator::kEqual: return Value::boolean(equal(left, right, context));
        case Operator::kNotEqual: return Value::boolean(!equal(left, right, context));
        case Operator::kLess: return Value::boolean(less(left, right, context));
        case Operator::kGreater: return Value::boolean(less(right, left, context));
        case Operator::kLessEqual:
            return Value::boolean(less(left, right, context) || equal(left, right, context));
        case Operator::kGreaterEqual:
            return Value::boolean(less(right, left, context) || equal(left, right, context));
        case Operator::kIn: return Value::boolean(contains(right, left, context));
        case Operator::kNotIn: return Value::boolean(!contains(right, left, context));
        default:
            Value result = make(op, left, right, context);
            context.spend(result.own_weight());
            return result;
    }
}

Value negate(const Value& value) {
    if (value.is(Kind::kFloat)) return Value::real(-value.as_real());
    return Value::integer(integer_arithmetic(Operator::kSubtract, 0, value.as_integer()));
}

}  // namespace sparkinfer::jinja
