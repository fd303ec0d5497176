// Llama 2 and 3, and SmolLM2.
#include "models/architectures/architectures.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

Layer describe_layer(const LayerScope& layer) {
    if (layer.settings.count(kExpertCount, 0, 0) > 0) {
        fail(SI_UNSUPPORTED, "llama models with experts (Mixtral) are not supported");
    }
    return {{layer.norm(kMixerNorm, layer.width),
             describe_attention(layer, {.rope_pairing = llama_pairing(layer)})},
            {layer.norm(kFeedForwardNorm, layer.width), describe_dense(layer, kActivation)}};
}

}  // namespace

constexpr Architecture kLlama = {
    "llama", {"LlamaForCausalLM", "LLaMAForCausalLM", "llama"}, describe_layer};

}  // namespace sparkinfer
