// SmolLM3: Llama, without RoPE in every fourth layer.
#include "models/architectures/architectures.h"

namespace sparkinfer {
namespace {

// In spite of its name, a folder's list has 1 for a layer that has RoPE.
bool has_rope(const LayerScope& layer) {
    const uint32_t period = layer.settings.count({"", "no_rope_layer_interval"}, 4);
    const uint32_t usual = (layer.index + 1) % period;
    return layer.settings.layer_count({"attention.rope_pattern", "no_rope_layers"}, layer.index,
                                      usual, 0) != 0;
}

Layer describe_layer(const LayerScope& layer) {
    const AttentionStyle style = {.rope_pairing = llama_pairing(layer),
                                  .has_rope = has_rope(layer)};
    return {{layer.norm(kMixerNorm, layer.width), describe_attention(layer, style)},
            {layer.norm(kFeedForwardNorm, layer.width), describe_dense(layer, kActivation)}};
}

}  // namespace

constexpr Architecture kSmolLm3 = {"smollm3", {"SmolLM3ForCausalLM", "smollm3"}, describe_layer};

}  // namespace sparkinfer
