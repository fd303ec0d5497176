// A small template for each form of reply, and the tools that tests offer with them.
#pragma once

#include <array>
#include <string>

#include "platform/file.h"

inline constexpr std::array kForms = {"json_in_tags", "function_tags",   "key_value_tags",
                                      "bare_json",    "nested_elements", "json_list",
                                      "named_json",   "fenced_json",     "json_list_in_tags",
                                      "python_list",  "bare_keys",       "channels"};

constexpr const char* kTools = R"([
    {"type": "function", "function": {"name": "post", "parameters": {
        "type": "object", "required": ["zip", "count"], "additionalProperties": false,
        "properties": {"zip": {"type": "string", "maxLength": 5},
                       "count": {"type": "integer", "minimum": 1, "maximum": 99},
                       "note": {"anyOf": [{"type": "string", "maxLength": 60}, {"type": "null"}]},
                       "urgent": {"type": "boolean"},
                       "size": {"enum": [{"cm": [1, 2.5]}]}}}}},
    {"name": "wait"}])";

inline std::string template_of(const std::string& form) {
    return sparkinfer::read_file(SOURCE_FOLDER "tests/chat/templates/" + form + ".jinja");
}
