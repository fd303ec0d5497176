// Mistral and Ministral: Llama, perhaps with a window. Older ones convert to GGUF as `llama`.
#include <algorithm>
#include <cmath>

#include "models/architectures/architectures.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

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
    return {{layer.norm(kMixerNorm, layer.width), attention},
            {layer.norm(kFeedForwardNorm, layer.width), describe_dense(layer, kActivation)}};
}

// Ministral 3 multiplies each query by a factor that grows with its position, which no op does.
// That factor is exactly 1 within the original context, so the model is held to that length.
void describe_ends(const LayerScope& scope, ModelOutline& model) {
    constexpr Name kGrowth = {"attention.temperature_scale",
                              "rope_parameters.llama_4_scaling_beta"};
    const ModelSettings& settings = scope.settings;
    if (!settings.has(kGrowth) || settings.number(kGrowth) == 0) return;
    const uint32_t limit = original_context(settings);
    if (scope.asked_context > limit) {
        fail(SI_UNSUPPORTED, "setting ", settings.spell(kGrowth), " is not supported beyond ",
             limit, " tokens, where it starts to apply; ask for a context of at most that length");
    }
    model.trained_context = std::min(model.trained_context, limit);
}

}  // namespace

constexpr Architecture kMistral3 = {
    "mistral3",
    {"MistralForCausalLM", "MinistralForCausalLM", "Ministral3ForCausalLM",
     "Mistral3ForConditionalGeneration", "mistral", "ministral", "ministral3", "mistral3"},
    describe_layer,
    ValueChange::kNone,
    describe_ends};

}  // namespace sparkinfer
