// LFM2: gated short convolutions, with Qwen3's attention in some layers; dense or routed.
#include "models/architectures/architectures.h"

namespace sparkinfer {
namespace {

constexpr Name kConvolutionInput = {"shortconv.in_proj", "conv.in_proj"};
constexpr DefaultSetting kDefaults[] = {{kNormalise, 1}, {{"", "rope_parameters.rope_theta"}, 1e6}};
constexpr TensorSpelling kSpellings[] = {{"mlp.experts.e_score_correction_bias", "mlp.expert_bias"},
                                         {"mlp.", "feed_forward."},
                                         {".gate_proj.", ".w1."},
                                         {".down_proj.", ".w2."},
                                         {".up_proj.", ".w3."},
                                         {".o_proj.", ".out_proj."},
                                         {".q_norm.", ".q_layernorm."},
                                         {".k_norm.", ".k_layernorm."},
                                         {"input_layernorm", "operator_norm"},
                                         {"post_attention_layernorm", "ffn_norm"}};

void adapt_settings(ModelSettings& settings) {
    settings.rename("norm_eps", kEpsilon);
    settings.rename("routed_scaling_factor", kRouteScale);
    settings.rename("tie_embedding", {"", "tie_word_embeddings"});
    // The tensors show some of these, and Transformers ignores the others.
    settings.ignore(
        "block_* conv_dim* conv_use_xavier_init full_attn_idxs num_dense_layers num_heads "
        "use_pos_enc theta tie_embedding use_expert_bias");
}

ShortConvolution describe_convolution(const LayerScope& layer) {
    const uint64_t width = layer.width;
    const auto third = [&](uint64_t index, const char* label) {
        return Linear{layer.weights.matrix_slice(
            layer.tensor(kConvolutionInput), {width, 3 * width}, {index * width, width, label})};
    };
    return {third(0, "before"), third(2, "input"), third(1, "after"),
            layer.unbiased({"shortconv.out_proj", "conv.out_proj"}, {width, width}),
            describe_taps(layer, {"shortconv.conv", "conv.conv"},
                          {"shortconv.l_cache", "conv_L_cache"}, width)};
}

Block describe_feed_forward(const LayerScope& layer) {
    const int32_t norm = layer.norm(kFeedForwardNorm, layer.width);
    if (!layer.has(kRouter)) return {norm, describe_dense_as_stored(layer)};
    RoutedFeedForward routed = describe_routed(layer);
    describe_scoring(layer, SI_SCORING_SIGMOID, routed,
                     layer.settings.flag({"", "use_expert_bias"}, !layer.from_gguf()));
    return {norm, routed};
}

Layer describe_layer(const LayerScope& layer) {
    Block mixer = {layer.norm(kMixerNorm, layer.width), {}};
    if (layer.has(kConvolutionInput)) {
        mixer.body = describe_convolution(layer);
    } else {
        mixer.body = describe_attention(layer, {.head_norms = true});
    }
    return {mixer, describe_feed_forward(layer)};
}

// Despite its name, this norm is the last one.
void describe_ends(const LayerScope& scope, ModelOutline& model) {
    model.output_norm = scope.norm({"token_embd_norm", "embedding_norm"}, model.width);
}

constexpr Architecture named(std::string_view name, std::string_view model_class,
                             std::string_view model_type) {
    return {name,           {model_class, model_type},
            describe_layer, ValueChange::kNone,
            describe_ends,  kDefaults,
            adapt_settings, kSpellings};
}

}  // namespace

constexpr Architecture kLfm2 = named("lfm2", "Lfm2ForCausalLM", "lfm2");
constexpr Architecture kLfm2Moe = named("lfm2moe", "Lfm2MoeForCausalLM", "lfm2_moe");

}  // namespace sparkinfer
