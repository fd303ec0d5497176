// Jinja's tests: what follows `is`.
#include "chat/jinja/builtins.h"
#include "chat/jinja/display.h"
#include "chat/jinja/operators.h"

namespace sparkinfer::jinja {
namespace {

template <Kind... kKinds>
Value is_kind(const Value& subject, Call& call) {
    call.take_no_arguments();
    return Value::boolean((subject.is(kKinds) || ...));
}

template <bool (Value::*kProperty)() const>
Value has(const Value& subject, Call& call) {
    call.take_no_arguments();
    return Value::boolean((subject.*kProperty)());
}

template <bool kValue>
Value is_bool(const Value& subject, Call& call) {
    call.take_no_arguments();
    return Value::boolean(subject.is_same(Value::boolean(kValue)));
}

template <Operator kOperator>
Value compares(const Value& subject, Call& call) {
    return apply(kOperator, subject, call.bind("other")[0], call.context);
}

Value has_remainder(const Value& subject, const Value& divisor, int64_t remainder, Call& call) {
    return Value::boolean(equal(apply(Operator::kModulo, subject, divisor, call.context),
                                Value::integer(remainder), call.context));
}

template <int64_t kRemainder>
Value has_parity(const Value& subject, Call& call) {
    call.take_no_arguments();
    return has_remainder(subject, Value::integer(2), kRemainder, call);
}

Value is_divisible(const Value& subject, Call& call) {
    return has_remainder(subject, call.bind("num")[0], 0, call);
}

Value is_same(const Value& subject, Call& call) {
    return Value::boolean(subject.is_same(call.bind("other")[0]));
}

Value is_callable(const Value& subject, Call& call) {
    call.take_no_arguments();
    return Value::boolean(!subject.is_defined() ||
                          (subject.is(Kind::kObject) && subject.as_object().is_callable()));
}

template <bool kUpper>
Value is_case(const Value& subject, Call& call) {
    return run_builtin(*find_builtin(string_methods(), kUpper ? "isupper" : "islower"),
                       to_text(subject), call);
}

Value names_filter(const Value& subject, Call& call) {
    call.take_no_arguments();
    return Value::boolean(subject.is_string() && find_filter(subject.as_view()) != nullptr);
}

Value names_test(const Value& subject, Call& call) {
    call.take_no_arguments();
    return Value::boolean(subject.is_string() &&
                          find_builtin(tests(), subject.as_view()) != nullptr);
}

using enum Kind;
using enum Operator;

// Jinja's undefined value has a length and can be iterated over.
constexpr Builtin kTests[] = {
    {"!=", compares<kNotEqual>, false},
    {"<", compares<kLess>, false},
    {"<=", compares<kLessEqual>, false},
    {"==", compares<kEqual>, false},
    {">", compares<kGreater>, false},
    {">=", compares<kGreaterEqual>, false},
    {"boolean", is_kind<kBool>, false},
    {"callable", is_callable, false},
    {"defined", has<&Value::is_defined>, false},
    {"divisibleby", is_divisible, false},
    {"eq", compares<kEqual>, false},
    {"equalto", compares<kEqual>, false},
    {"escaped", has<&Value::is_markup>, false},
    {"even", has_parity<0>, false},
    {"false", is_bool<false>, false},
    {"filter", names_filter, false},
    {"float", is_kind<kFloat>, false},
    {"ge", compares<kGreaterEqual>, false},
    {"greaterthan", compares<kGreater>, false},
    {"gt", compares<kGreater>, false},
    {"in", compares<kIn>, false},
    {"integer", is_kind<kInteger, kLongInteger>, false},
    {"iterable", is_kind<kUndefined, kString, kList, kTuple, kIterator, kDict>, false},
    {"le", compares<kLessEqual>, false},
    {"lessthan", compares<kLess>, false},
    {"lower", is_case<false>, false},
    {"lt", compares<kLess>, false},
    {"mapping", is_kind<kDict>, false},
    {"ne", compares<kNotEqual>, false},
    {"none", is_kind<kNone>, false},
    {"number", has<&Value::is_number>, false},
    {"odd", has_parity<1>, false},
    {"sameas", is_same, false},
    {"sequence", is_kind<kUndefined, kString, kList, kTuple, kDict>, false},
    {"string", is_kind<kString>, false},
    {"test", names_test, false},
    {"true", is_bool<true>, false},
    {"undefined", is_kind<kUndefined>, false},
    {"upper", is_case<true>, false},
};

}  // namespace

std::span<const Builtin> tests() {
    return kTests;
}

}  // namespace sparkinfer::jinja
