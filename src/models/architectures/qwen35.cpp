// Qwen3.5, 3.6 and 3.8: delta-rule layers, with gated attention in every few.
#include "models/architectures/architectures.h"

namespace sparkinfer {
namespace {

bool is_recurrent(const LayerScope& layer) {
    constexpr Name kRecurrent = {"attention.recurrent_layers", ""};
    const ModelSettings& settings = layer.settings;
    if (settings.has(kRecurrent)) return settings.layer_count(kRecurrent, layer.index, {}, 0) != 0;
    if (settings.has(kLayerTypes)) {
        return settings.layer_text(kLayerTypes, layer.index, "") == "linear_attention";
    }
    return (layer.index + 1) %
               settings.count({"full_attention_interval", "full_attention_interval"}, 4) !=
           0;
}

Layer describe_layer(const LayerScope& layer) {
    return {describe_qwen35_mixer(layer),
            {layer.norm(kPostAttentionNorm, layer.width), describe_dense(layer)}};
}

}  // namespace

Block describe_qwen35_mixer(const LayerScope& layer) {
    const int32_t norm = layer.norm(kMixerNorm, layer.width);
    if (!layer.drafts && is_recurrent(layer)) return {norm, describe_delta_rule(layer)};
    // The three positions of multimodal RoPE are equal for text, which leaves plain RoPE.
    return {norm, describe_attention(layer, {.head_norms = true,
                                             .gated = true,
                                             .default_head_size = 256,
                                             .default_rope_share = 0.25})};
}

constexpr Architecture kQwen35 = {
    "qwen35",
    {"Qwen3_5ForConditionalGeneration", "Qwen3_5ForCausalLM", "qwen3_5", "qwen3_5_text"},
    describe_layer,
    ValueChange::kAddOne};

}  // namespace sparkinfer
