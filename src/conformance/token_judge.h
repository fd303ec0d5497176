// The sampler of common/sampling.h in its plainest form, as a judge of a backend's token.
#pragma once

#include <span>

#include "device.h"

namespace sparkinfer::conformance {

// Either may be empty.
struct Steering {
    std::span<const float> bias = {};
    std::span<const uint32_t> mask = {};
};

// Throws unless the sampler draws `token` from these logits. `history` is the sequence's tokens up
// to the row's own. Backends' exp and log differ in their last bits, so near ties may go either
// way.
void expect_token(int32_t token, std::span<const float> logits, std::span<const int32_t> history,
                  const si_sampler& sampler, const Steering& steering = {});

// Throws unless these are the logits' log-probabilities, as a full sort and doubles give them.
void expect_logprobs(const si_logprobs& actual, std::span<const float> logits, int32_t token,
                     uint32_t top_count);

}  // namespace sparkinfer::conformance
