// Checks a sampler's settings. The backend does the sampling.
#pragma once

#include <span>
#include <vector>

#include "device.h"

namespace sparkinfer {

constexpr uint64_t kRandomSeed = UINT64_MAX;

// Fails with the setting's name and range if one is wrong. Draws a seed in place of kRandomSeed.
si_sampler checked_sampler(si_sampler sampler);

// What to add to each logit of the vocabulary; empty if there are no tokens. The lists are equally
// long. Fails on a token that is unknown or repeated, a value out of range, or a ban on all tokens.
std::vector<float> checked_bias(std::span<const int32_t> tokens, std::span<const float> values,
                                uint32_t vocabulary_size);

}  // namespace sparkinfer
