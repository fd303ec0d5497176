// Values as text: Python's str, repr and json.dumps.
#pragma once

#include <optional>

#include "chat/jinja/context.h"

namespace sparkinfer::jinja {

Text to_text(const Value& value);
Text to_repr(const Value& value);

struct JsonStyle {
    bool ascii_only = false;
    bool sort_keys = false;
    std::optional<Text> indent;  // none for one line
    Text item_separator;
    Text key_separator;
};

Text to_json(const Value& value, const JsonStyle& style);

}  // namespace sparkinfer::jinja
