// Jinja's statements.
#pragma once

#include <string_view>

#include "chat/jinja/syntax.h"

namespace sparkinfer::jinja {

// Takes valid UTF-8. Fails with SI_TEMPLATE and a line number.
Body parse(std::string_view source);

}  // namespace sparkinfer::jinja
