// Reads the application's JSON as template values.
#pragma once

#include <string_view>

#include "chat/jinja/value.h"

namespace sparkinfer::jinja {

// Every string and key is literal text. Fails with SI_INVALID_ARGUMENT, naming `what`.
Value parse_json(std::string_view json, std::string_view what);

}  // namespace sparkinfer::jinja
