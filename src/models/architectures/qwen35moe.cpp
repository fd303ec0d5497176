// Qwen3.5 with routed experts and a gated shared expert in every layer.
#include "models/architectures/architectures.h"

namespace sparkinfer {
namespace {

RoutedFeedForward describe_feed_forward(const LayerScope& layer) {
    RoutedFeedForward routed = describe_routed(layer);
    add_gated_shared_expert(layer, routed);
    return routed;
}

Layer describe_layer(const LayerScope& layer) {
    return {describe_qwen35_mixer(layer),
            {layer.norm(kPostAttentionNorm, layer.width), describe_feed_forward(layer)}};
}

}  // namespace

constexpr Architecture kQwen35Moe = {"qwen35moe",
                                     {"Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeForCausalLM",
                                      "qwen3_5_moe", "qwen3_5_moe_text"},
                                     describe_layer,
                                     ValueChange::kAddOne};

}  // namespace sparkinfer
