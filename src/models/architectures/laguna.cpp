// Laguna: full and sliding attention with a softplus gate; routed experts after some dense layers.
#include "models/architectures/architectures.h"

namespace sparkinfer {
namespace {

bool is_dense(const LayerScope& layer) {
    constexpr Name kTypes = {"", "mlp_layer_types"};
    if (layer.settings.has(kTypes)) return is_listed_as(layer, kTypes, "dense", "sparse");
    return layer.index < layer.settings.count(kLeadingDense, layer.from_gguf() ? 0 : 1, 0);
}

Attention describe_gated_attention(const LayerScope& layer) {
    const uint32_t window = layer.from_gguf() ? periodic_window(layer, 4, 0) : listed_window(layer);
    Attention attention = describe_attention(layer, {.head_norms = true,
                                                     .window = window,
                                                     .slides_with_own_rope = true,
                                                     .default_head_size = 128});
    attention.gate = describe_laguna_gate(layer, attention);
    return attention;
}

Block describe_feed_forward(const LayerScope& layer) {
    const int32_t norm = layer.norm(kFeedForwardNorm, layer.width);
    if (is_dense(layer)) return {norm, describe_dense(layer)};
    RoutedFeedForward routed = describe_routed(layer);
    describe_scoring(layer, SI_SCORING_SIGMOID, routed);
    routed.shared = describe_shared_expert(layer, layer.settings.count(kSharedLength));
    return {norm, routed};
}

Layer describe_layer(const LayerScope& layer) {
    return {{layer.norm(kMixerNorm, layer.width), describe_gated_attention(layer)},
            describe_feed_forward(layer)};
}

}  // namespace

Linear describe_laguna_gate(const LayerScope& layer, const Attention& attention) {
    constexpr Name kGate = {"attn_gate", "self_attn.g_proj"};
    const uint64_t elements = uint64_t{attention.heads} * attention.head_size;
    const bool per_element = layer.weights.rows_of(layer.tensor(kGate)) == elements;
    return layer.unbiased(kGate, {layer.width, per_element ? elements : attention.heads},
                          {.precise = !per_element});
}

constexpr Architecture kLaguna = {"laguna", {"LagunaForCausalLM", "laguna"}, describe_layer};

}  // namespace sparkinfer
