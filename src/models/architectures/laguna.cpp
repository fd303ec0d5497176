// Laguna: full and sliding attention with a softplus gate; routed experts after some dense layers.
#include "formats/diagnose.h"
#include "models/architectures/architectures.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

// Whether the layer's entry in a folder's list is `wanted` rather than `other`.
bool is_listed_as(const LayerScope& layer, Name list, std::string_view wanted,
                  std::string_view other) {
    const std::string_view type = layer.settings.layer_text(list, layer.index, other);
    if (type != wanted && type != other) {
        fail(SI_UNSUPPORTED, "the layer type ", quote_name(type), " in ",
             layer.settings.spell(list), " is not supported");
    }
    return type == wanted;
}

uint32_t window_of(const LayerScope& layer) {
    const ModelSettings& settings = layer.settings;
    if (!layer.from_gguf()) return listed_window(layer);
    // The pattern is a flag for each layer, or a period that starts with a full layer.
    constexpr Name kPattern = {"attention.sliding_window_pattern", ""};
    const uint32_t window = settings.count(kWindow, 0, 0);
    const uint32_t entry = settings.layer_count(kPattern, layer.index, 4, 0);
    const bool slides =
        settings.is_list(kPattern) ? entry != 0 : entry == 0 || layer.index % entry != 0;
    return slides ? window : 0;
}

bool is_dense(const LayerScope& layer) {
    constexpr Name kTypes = {"", "mlp_layer_types"};
    if (layer.settings.has(kTypes)) return is_listed_as(layer, kTypes, "dense", "sparse");
    return layer.index < layer.settings.count(kLeadingDense, layer.from_gguf() ? 0 : 1, 0);
}

Attention describe_gated_attention(const LayerScope& layer) {
    Attention attention = describe_attention(
        layer, {.head_norms = true, .window = window_of(layer), .default_head_size = 128});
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

uint32_t listed_window(const LayerScope& layer) {
    const bool slides = is_listed_as(layer, kLayerTypes, "sliding_attention", "full_attention");
    return slides ? layer.settings.count(kWindow) : 0;
}

Linear describe_laguna_gate(const LayerScope& layer, const Attention& attention) {
    constexpr Name kGate = {"attn_gate", "self_attn.g_proj"};
    const uint64_t elements = uint64_t{attention.heads} * attention.head_size;
    const bool per_element = layer.weights.rows_of(layer.tensor(kGate)) == elements;
    return layer.unbiased(kGate, {layer.width, per_element ? elements : attention.heads},
                          {.precise = !per_element});
}

constexpr Architecture kLaguna = {"laguna", {"LagunaForCausalLM", "laguna"}, describe_layer};

}  // namespace sparkinfer
