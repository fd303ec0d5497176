// Qwen3: attention with a norm on each query and key head.
#include "models/architectures/architectures.h"

namespace sparkinfer {
namespace {

Layer describe_layer(const LayerScope& layer) {
    return {{layer.norm(kMixerNorm, layer.width),
             describe_attention(layer, {.head_norms = true, .default_head_size = 128})},
            {layer.norm(kFeedForwardNorm, layer.width), describe_dense(layer, kActivation)}};
}

}  // namespace

constexpr Architecture kQwen3 = {"qwen3", {"Qwen3ForCausalLM", "qwen3"}, describe_layer};

}  // namespace sparkinfer
