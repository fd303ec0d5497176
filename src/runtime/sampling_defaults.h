// The sampling that applies where a caller sets nothing: the publisher's, or else the library's.
#pragma once

#include <cstdint>

#include "device.h"

namespace sparkinfer {

class ModelSource;

// Doubles keep the digits that a JSON file has, for the model's description.
struct SamplingDefaults {
    double temperature = 0.7, top_p = 0.95, min_p = 0;
    double repetition_penalty = 1, presence_penalty = 0, frequency_penalty = 0;
    uint32_t top_k = 40, penalty_window = 64;
};

// From GGUF's general.sampling keys, or from generation_config.json. A value that the sampler could
// not take throws Error(SI_BAD_MODEL).
SamplingDefaults read_sampling_defaults(const ModelSource& source);

// Its seed is zero.
si_sampler sampler_of(const SamplingDefaults& defaults);

}  // namespace sparkinfer
