// Phi-3 and Phi-4: one matrix for the query, key and value, and one for the gate and up.
#include "models/architectures/architectures.h"

namespace sparkinfer {
namespace {

Layer describe_layer(const LayerScope& layer) {
    return {{layer.norm(kMixerNorm, layer.width),
             describe_attention(layer, {.window = stated_window(layer, true)})},
            {layer.norm(kFeedForwardNorm, layer.width),
             describe_fused_dense(layer, {"ffn_up", "mlp.gate_up_proj"},
                                  {"ffn_down", "mlp.down_proj"}, kDenseLength)}};
}

}  // namespace

constexpr Architecture kPhi3 = {"phi3", {"Phi3ForCausalLM", "phi3"}, describe_layer};

}  // namespace sparkinfer
