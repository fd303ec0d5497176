// Gemma 3: sliding and full attention, GELU, and a norm after each block as well as before it.
#include <cmath>

#include "models/architectures/architectures.h"

namespace sparkinfer {
namespace {

constexpr Name kScoreDivisor = {"", "query_pre_attn_scalar"};

// The published folders with a vision tower leave these to Transformers.
constexpr DefaultSetting kDefaults[] = {
    {{"", "vocab_size"}, 262208},
    {{"", "num_attention_heads"}, 8},
    {{"", "num_key_value_heads"}, 4},
    {{"", "max_position_embeddings"}, 131072},
    {{"", "rms_norm_eps"}, 1e-6},
    {{"", "sliding_window"}, 4096},
    {kScoreDivisor, 256},
    {{"", "rope_parameters.rope_theta"}, 1e6},
    {{"rope.freq_base_swa", "rope_parameters.sliding_attention.rope_theta"}, 1e4},
};

Attention describe_scaled_attention(const LayerScope& layer) {
    const ModelSettings& settings = layer.settings;
    Attention attention = describe_attention(layer, {.head_norms = true,
                                                     .window = gemma_window(layer),
                                                     .slides_with_own_rope = true,
                                                     .default_head_size = 256});
    // Scores are divided by the root of this. GGUF omits it, and only the 27B model, with its 62
    // layers, has another value than the head size.
    const double size = attention.head_size;
    const double divisor = settings.positive(
        kScoreDivisor,
        settings.count(kBlockCount) == 62 ? 1.0 * layer.width / attention.heads : size);
    scale_scores(attention, std::sqrt(size / divisor));
    return attention;
}

Layer describe_layer(const LayerScope& layer) {
    const auto norm = [&](Name name) { return layer.norm(name, layer.width); };
    return {{norm(kMixerNorm), describe_scaled_attention(layer), norm(kPostAttentionNorm)},
            {norm(kGemmaNormBefore), describe_dense(layer, kGemmaActivation, kGelu),
             norm(kGemmaNormAfter)}};
}

}  // namespace

uint32_t gemma_window(const LayerScope& layer) {
    return layer.settings.has(kLayerTypes) ? listed_window(layer) : periodic_window(layer, 6, 1);
}

void describe_gemma_ends(const LayerScope& scope, ModelOutline& model) {
    constexpr Name kCap = {"final_logit_softcapping", "final_logit_softcapping"};
    const ModelSettings& settings = scope.settings;
    model.embedding_scale = std::sqrt(static_cast<float>(model.width));
    if (!settings.is_zero(kCap)) model.logit_cap = static_cast<float>(settings.positive(kCap, 0));
    // Some folders have `hidden_act` too, which Transformers ignores for this architecture.
    (void)settings.text(kActivation, "");
}

constexpr Architecture kGemma3 = {
    "gemma3",
    {"Gemma3ForCausalLM", "Gemma3ForConditionalGeneration", "gemma3_text", "gemma3"},
    describe_layer,
    ValueChange::kAddOne,
    describe_gemma_ends,
    kDefaults};

}  // namespace sparkinfer
