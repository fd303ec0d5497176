// A quick check of a kernel set's quantised products against the portable ones.
#pragma once

#include <string>

#include "cpu/kernels.h"

namespace sparkinfer::cpu {

// Empty, or what went wrong. It takes every quantised type in both layouts, with as many inputs as
// reach each of the set's kernels.
std::string check_known_answers(const Kernels& kernels);

}  // namespace sparkinfer::cpu
