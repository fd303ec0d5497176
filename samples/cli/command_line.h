// The program's commands and flags.
#pragma once

#include <string>

#include "options.h"

namespace cli {

// Returns the exit status.
int parse_and_run(int argc, char** argv);

// Does what the flag --NAME does, if that is a setting which can change between replies. Otherwise
// throws a Refusal, and changes nothing.
void apply_setting(Options& options, std::string name, const std::string& value);

}  // namespace cli
