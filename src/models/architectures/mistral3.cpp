// Mistral and Ministral: Llama, perhaps with a window. Older ones convert to GGUF as `llama`.
#include <algorithm>
#include <cmath>

#include "models/architectures/architectures.h"

namespace sparkinfer {
namespace {

constexpr Name kQueryGrowth = {"attention.temperature_scale",
                               "rope_parameters.llama_4_scaling_beta"};

// GGUF has a key of its own for what a folder calls `mscale_all_dim`.
float yarn_divisor(const ModelSettings& settings) {
    constexpr Name kGrowth = {"rope.scaling.yarn_log_multiplier", ""};
    if (!settings.has(kGrowth)) return 1;
    const double growth = settings.is_zero(kGrowth) ? 0 : settings.positive(kGrowth);
    if (settings.has({"rope.scaling.yarn_attn_factor", ""})) return 1;  // a stated scale is final
    const double factor = std::max(settings.positive({"rope.scaling.factor", ""}, 1), 1.0);
    return static_cast<float>(1 + 0.1 * growth * std::log(factor));
}

Layer describe_layer(const LayerScope& layer) {
    Attention attention = describe_attention(
        layer, {.rope_pairing = llama_pairing(layer), .window = stated_window(layer, true)});
    attention.rope_scale /= yarn_divisor(layer.settings);
    if (layer.settings.has(kQueryGrowth) && !layer.settings.is_zero(kQueryGrowth)) {
        attention.growth = static_cast<float>(layer.settings.number(kQueryGrowth));
        attention.growth_period = original_context(layer.settings);
    }
    return {{layer.norm(kMixerNorm, layer.width), attention},
            {layer.norm(kFeedForwardNorm, layer.width), describe_dense(layer, kActivation)}};
}

}  // namespace

constexpr Architecture kMistral3 = {
    "mistral3",
    {"MistralForCausalLM", "MinistralForCausalLM", "Ministral3ForCausalLM",
     "Mistral3ForConditionalGeneration", "mistral", "ministral", "ministral3", "mistral3"},
    describe_layer};

}  // namespace sparkinfer
