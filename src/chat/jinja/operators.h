// Python's arithmetic and comparisons.
#pragma once

#include <cstdint>

#include "chat/jinja/context.h"

namespace sparkinfer::jinja {

enum class Operator : uint8_t {
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kFloorDivide,
    kModulo,
    kPower,
    kEqual,
    kNotEqual,
    kLess,
    kLessEqual,
    kGreater,
    kGreaterEqual,
    kIn,
    kNotIn,
    kConcatenate
};

Value apply(Operator op, const Value& left, const Value& right, Context& context);
Value negate(const Value& value);

bool equal(const Value& left, const Value& right, Context& context);
bool less(const Value& left, const Value& right, Context& context);

}  // namespace sparkinfer::jinja
