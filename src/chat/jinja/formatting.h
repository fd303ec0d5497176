// Python's two ways of filling a format string.
#pragma once

#include <string>

#include "chat/jinja/context.h"

namespace sparkinfer::jinja {

// `format % values`
Text percent_format(const Text& format, const Value& values, Context& context);
// `format.format(...)`
Text brace_format(const Text& format, const Call& call);

// `type` is 'e', 'f' or 'g', as in C, whatever the locale.
std::string format_real(double value, char type, int64_t precision);

}  // namespace sparkinfer::jinja
