// Strings, in and out of quotes. They are well-formed UTF-8, and their lengths count code points.
#pragma once

#include <string_view>

#include "chat/constraint/grammar.h"

namespace sparkinfer::constraint {

// Each gives its rule's first state. The text never holds `forbidden`, which is empty, or else
// printable ASCII with '<' at its start and nowhere else.

StateId add_string_rule(Grammar& grammar, Length length, std::string_view forbidden);
// No quotes and no escapes. What follows it must not start with a plain character.
StateId add_bare_text_rule(Grammar& grammar, Length length, std::string_view forbidden);

}  // namespace sparkinfer::constraint
