// Folds a model's RoPE settings into one table of frequencies and one scale.
#pragma once

#include <cstdint>

#include "models/settings.h"
#include "models/weight_builder.h"

namespace sparkinfer {

inline constexpr Name kContextLength = {"context_length", "max_position_embeddings"};
inline constexpr Name kRopeType = {"rope.scaling.type", "rope_parameters.rope_type"};

struct Rope {
    int32_t frequencies;
    uint32_t head_size, size;
    float scale;
};

// `default_share` is the part of a head that RoPE rotates when the settings do not say. Sliding
// layers have settings of their own. `asked_context` is as in LayerScope.
Rope describe_rope(const ModelSettings& settings, WeightBuilder& weights, uint32_t head_size,
                   double default_share, bool sliding, uint32_t asked_context);
// A table that rotates nothing.
Rope describe_no_rope(WeightBuilder& weights, uint32_t head_size);

// The length that the model was trained for before its RoPE was scaled.
uint32_t original_context(const ModelSettings& settings);

}  // namespace sparkinfer
