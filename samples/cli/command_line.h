// The program's commands and flags.
#pragma once

#include <string>

#include "options.h"

namespace cli {

// Returns the exit status.
int parse_and_run(int argc, char** argv);

// The options as the flag --NAME would leave them, except that a list is replaced and not extended.
// Throws a Refusal unless that is a setting which can change between replies.
Options with_setting(Options options, std::string name, const std::string& value);

}  // namespace cli
