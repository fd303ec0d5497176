#pragma once

#include "conformance/network.h"

namespace sparkinfer::conformance {

// Routed experts and a gated shared one, with inputs and an output of their own.
void add_small_experts(Plan& plan);

}  // namespace sparkinfer::conformance
