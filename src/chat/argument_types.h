// Gives a tool call's arguments the types that the tool's schema names.
#pragma once

#include <string_view>

#include "chat/constraint/constraint.h"

namespace sparkinfer {

// Undefined if the text is not JSON.
jinja::Value try_parse_json(std::string_view text);

// The value of an argument that is written without quotes. Text that has none of the schema's types
// stays a string. `stated_type` is the model's own word for it, if its form has one.
jinja::Value type_tagged_argument(const constraint::Tool& tool, std::string_view key,
                                  std::string_view text, std::string_view stated_type);

// Takes the quotes off a value, or puts them on an integer, where only that fits the schema.
jinja::Value type_json_argument(const jinja::Value& parameters, std::string_view key,
                                const jinja::Value& value);

}  // namespace sparkinfer
