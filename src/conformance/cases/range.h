#pragma once

#include "conformance/network.h"

namespace sparkinfer::conformance {

// A gated product and a plain one after it, in which the weights and most rows leave F16's range.
// `paths` may round the first of them.
Recipe gated_beyond_f16(si_type type, float up_length, uint32_t hidden, uint32_t paths = 0);

}  // namespace sparkinfer::conformance
