// Rewrites as JSON the arguments of a call that has them in Python's literals, or in Gemma 4's.
#pragma once

#include <string>
#include <string_view>

#include "chat/constraint/constraint.h"

namespace sparkinfer {

struct LiteralArguments {
    std::string json = {};       // a JSON object, unless the arguments are malformed
    std::string_view rest = {};  // the text after them
    bool ends_in_string = false;
};

// `text` starts at the bracket that opens the arguments. It and the form have marked controls.
LiteralArguments read_literal_arguments(std::string_view text, const constraint::CallForm& form);

}  // namespace sparkinfer
