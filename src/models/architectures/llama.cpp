// Llama 2 and 3, and SmolLM2.
#include "models/architectures/architectures.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

Layer describe_layer(const LayerScope& layer) {
    if (layer.settings.count(kExpertCount, 0, 0) > 0) {
        fail(SI_UNSUPPORTED, "llama models with experts (Mixtral) are not supported");
    }
    // Conversion to GGUF reorders the rows of q and k, which puts each pair side by side.
    const si_rope_pairing pairing = layer.from_gguf() ? SI_ROPE_ADJACENT : SI_ROPE_NEOX;
    return {
        {layer.norm(kMixerNorm, layer.width), describe_attention(layer, {.rope_pairing = pairing})},
        {layer.norm(kFeedForwardNorm, layer.width), describe_dense(layer, kActivation)}};
}

}  // namespace

constexpr Architecture kLlama = {
    "llama", {"LlamaForCausalLM", "LLaMAForCausalLM", "llama"}, describe_layer};

}  // namespace sparkinfer
