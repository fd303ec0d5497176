// Qwen3 with routed experts in every layer.
#include "models/architectures/architectures.h"

namespace sparkinfer {
namespace {

RoutedFeedForward describe_feed_forward(const LayerScope& layer) {
    RoutedFeedForward routed = describe_routed(layer);
    routed.normalise = layer.settings.flag(kNormalise, layer.from_gguf());
    return routed;
}

Layer describe_layer(const LayerScope& layer) {
    return {{layer.norm(kMixerNorm, layer.width), describe_attention(layer, {.head_norms = true})},
            {layer.norm(kFeedForwardNorm, layer.width), describe_feed_forward(layer)}};
}

}  // namespace

constexpr Architecture kQwen3Moe = {
    "qwen3moe", {"Qwen3MoeForCausalLM", "qwen3_moe"}, describe_layer};

}  // namespace sparkinfer
