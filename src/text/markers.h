// Markers: the added tokens that give a prompt its structure, such as "<think>" and "[TOOL_CALLS]".
// Files do not tell them from added words and runs of spaces, so their brackets do.
#pragma once

#include <cstddef>
#include <string_view>

namespace sparkinfer {

// The length of the name in brackets that `text` starts with, brackets included, or else 0.
size_t bracketed_length(std::string_view text);

bool is_marker(std::string_view spelling);

}  // namespace sparkinfer
