// Text from models, hubs and file names, made safe to show on a terminal.
#pragma once

#include <string>
#include <string_view>

namespace cli {

// Spells out each control character but tabs and line ends, as \u001b, and each byte that is not
// UTF-8, as \x9b. The first form is JSON's, so JSON text keeps its meaning.
std::string with_visible_controls(std::string_view text);

}  // namespace cli
