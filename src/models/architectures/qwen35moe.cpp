// Qwen3.5 with routed experts and a gated shared expert in every layer.
#include "models/architectures/architectures.h"

namespace sparkinfer {
namespace {

Layer describe_layer(const LayerScope& layer) {
    Layer result = describe_qwen35_mixer_and_norms(layer);
    RoutedFeedForward routed = describe_routed(layer);
    add_gated_shared_expert(layer, routed);
    result.feed_forward = routed;
    return result;
}

}  // namespace

constexpr Architecture kQwen35Moe = {"qwen35moe",
                                     {"Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeForCausalLM",
                                      "qwen3_5_moe", "qwen3_5_moe_text"},
                                     describe_layer,
                                     ValueChange::kAddOne};

}  // namespace sparkinfer
