// Checks a sampler's settings. The backend does the sampling.
#pragma once

#include "backend.h"

namespace sparkinfer {

constexpr uint64_t kRandomSeed = UINT64_MAX;

// Fails with the setting's name and range if one is wrong. Draws a seed in place of kRandomSeed.
si_sampler checked_sampler(si_sampler sampler);

}  // namespace sparkinfer
