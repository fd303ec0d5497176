// Qwen2 and 2.5, and DeepSeek's R1 distils of them: biases on the query, key and value.
#include "models/architectures/architectures.h"

namespace sparkinfer {
namespace {

// A folder states a window even when it does not use one.
uint32_t window_of(const LayerScope& layer) {
    const ModelSettings& settings = layer.settings;
    const bool slides = settings.flag({"", "use_sliding_window"}, false) &&
                        layer.index >= settings.count({"", "max_window_layers"}, 28, 0);
    return stated_window(layer, slides);
}

Layer describe_layer(const LayerScope& layer) {
    return {{layer.norm(kMixerNorm, layer.width),
             describe_attention(layer, {.window = window_of(layer)})},
            {layer.norm(kFeedForwardNorm, layer.width), describe_dense(layer, kActivation)}};
}

}  // namespace

constexpr Architecture kQwen2 = {"qwen2", {"Qwen2ForCausalLM", "qwen2"}, describe_layer};

}  // namespace sparkinfer
