// The sampler of common/sampling.h in its plainest form, as a judge of a backend's token.
#pragma once

#include <span>

#include "backend.h"

namespace sparkinfer::conformance {

// Throws unless the sampler draws `token` from these logits. `history` is the sequence's tokens up
// to the row's own. Backends' exp and log differ in their last bits, so near ties may go either
// way.
void expect_token(int32_t token, std::span<const float> logits, std::span<const int32_t> history,
                  const si_sampler& sampler);

}  // namespace sparkinfer::conformance
