// Markers: the added tokens that give a prompt its structure, such as "<think>" and "[TOOL_CALLS]".
// Files do not tell them from added words and runs of spaces, so their brackets do.
#pragma once

#include <string_view>
#include <vector>

namespace sparkinfer {

// Every name in brackets that `text` holds, as views that include the brackets, by their starts.
std::vector<std::string_view> find_bracketed_names(std::string_view text);

bool is_marker(std::string_view spelling);

}  // namespace sparkinfer
