// Lets a doctest case say that it could not run.
#pragma once

#include <string_view>

// Call it before returning early. Unless something fails, CTest then lists the program's run as
// skipped, and scripts/test accepts that only for the reasons in tests/runner/skips.py.
void skip_because(std::string_view reason);
