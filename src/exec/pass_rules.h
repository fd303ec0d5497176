// What a pass's rows, outputs and options must be like, whatever state its sequences are in.
#pragma once

#include <vector>

#include "exec/model.h"

namespace sparkinfer::exec {

// Checks a pass, and gives each sequence's rows.
std::vector<std::span<const Row>> checked_runs(const Pass& pass, const si_plan& plan);

}  // namespace sparkinfer::exec
