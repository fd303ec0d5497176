// Gemma 4: Gemma 3's layers with larger heads in the full ones. The small models share caches and
// give each layer an input of its own, and the routed one has experts beside its dense part.
#include <cmath>

#include "models/architectures/architectures.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr Name kSharingLayers = {"attention.shared_kv_layers", "num_kv_shared_layers"};
constexpr Name kInputSize = {"embedding_length_per_layer_input", "hidden_size_per_layer_input"};
constexpr DefaultSetting kDefaults[] = {{{"rope.freq_base_swa", ""}, 1e4}};
constexpr TensorSpelling kSpellings[] = {{"mlp.experts.", "experts."}};

void adapt_settings(ModelSettings& settings) {
    settings.rename("top_k_experts", kExpertsUsed);
    settings.rename("expert_intermediate_size", kExpertLength);
    settings.ignore(
        "use_double_wide_mlp num_global_key_value_heads global_head_dim attention_k_eq_v");
    // Two-way attention among an image's tokens does not concern text.
    if (settings.text({"", "use_bidirectional_attention"}, "vision") != "vision") {
        fail(SI_UNSUPPORTED,
             "two-way attention over text ('use_bidirectional_attention') is not supported");
    }
}

// A folder states the full layers' sizes for them all, or layer by layer.
void size_heads(const LayerScope& layer, AttentionStyle& style) {
    const ModelSettings& settings = layer.settings;
    const bool slides = style.window != 0U;
    if (layer.from_gguf()) {
        style.head_size =
            settings.count({slides ? "attention.key_length_swa" : "attention.key_length", ""});
        style.has_value = slides || layer.has({"attn_v", ""});
        return;
    }
    style.has_value = slides || !settings.flag({"", "attention_k_eq_v"}, false);
    uint32_t size = settings.count({"", "head_dim"}, 256), heads = settings.count(kKvHeads);
    if (!slides && !settings.has({"", "per_layer_config"})) {
        size = settings.count({"", "global_head_dim"}, 512);
        if (!style.has_value) heads = settings.count({"", "num_global_key_value_heads"}, heads);
    }
    const std::string own = concat("per_layer_config.", layer.index, ".");
    style.head_size = settings.count({"", own + "head_dim"}, size);
    style.kv_heads = settings.count({"", own + "num_key_value_heads"}, heads);
}

Attention describe_unscaled_attention(const LayerScope& layer) {
    const ModelSettings& settings = layer.settings;
    AttentionStyle style = {
        .head_norms = true, .window = gemma_window(layer), .slides_with_own_rope = true};
    style.has_key =
        layer.index + settings.count(kSharingLayers, 0, 0) < settings.count(kBlockCount);
    size_heads(layer, style);
    Attention attention = describe_attention(layer, style);
    attention.normalises_value = true;
    scale_scores(attention, std::sqrt(attention.head_size));
    return attention;
}

// `scale` multiplies its result.
Block describe_feed_forward(const LayerScope& layer, float scale) {
    const auto norm = [&](Name name) { return layer.norm(name, layer.width); };
    const int32_t before = norm(kGemmaNormBefore);
    const int32_t after = layer.weights.vector(layer.tensor(kGemmaNormAfter),
                                               {layer.width, 1, 1, 1}, {.scale = scale});
    const DenseFeedForward dense = describe_dense_as_stored(layer, kGemmaActivation, kGelu);
    if (!layer.settings.flag({"", "enable_moe_block"}, layer.has({kRouter.gguf, ""})))
        return {before, dense, after};

    RoutedFeedForward routed = describe_routed(layer, 0, {.router = "router.proj"});
    routed.experts.activation = dense.activation;
    routed.router_norm = layer.weights.vector(
        layer.tensor({"ffn_router_norm", "router.scale"}, ""), {layer.width, 1, 1, 1},
        {.scale = 1 / std::sqrt(static_cast<float>(layer.width))});
    routed.factors =
        layer.weights.vector(layer.tensor({"ffn_expert_factors", "router.per_expert_scale"}, ""),
                             {routed.expert_count, 1, 1, 1});
    Block block = {norm({"pre_ffw_norm_2", "pre_feedforward_layernorm_2"}), routed, after};
    block.side = {before, dense, norm({"post_ffw_norm_1", "post_feedforward_layernorm_1"}),
                  norm({"post_ffw_norm_2", "post_feedforward_layernorm_2"})};
    return block;
}

Block describe_input(const LayerScope& layer, uint32_t size, float scale) {
    return {SI_NONE,
            LayerInput{layer.unbiased({"inp_gate", "per_layer_input_gate"}, {layer.width, size}),
                       layer.unbiased({"proj", "per_layer_projection"}, {size, layer.width}),
                       layer.index},
            layer.weights.vector(layer.tensor({"post_norm", "post_per_layer_input_norm"}),
                                 {layer.width, 1, 1, 1}, {.scale = scale})};
}

// The layer's whole result is scaled. Its last block does that, to the stream and in its last norm.
Layer describe_layer(const LayerScope& layer) {
    const std::string scalar = layer.tensor({"layer_output_scale.weight", "layer_scalar"}, "");
    const float scale = layer.weights.read_values(scalar, {1, 1, 1, 1})[0];
    const uint32_t input_size = layer.settings.count(kInputSize, 0, 0);
    Layer blocks = {{layer.norm(kMixerNorm, layer.width), describe_unscaled_attention(layer),
                     layer.norm(kPostAttentionNorm, layer.width)},
                    describe_feed_forward(layer, input_size != 0 ? 1 : scale)};
    if (input_size != 0) blocks.push_back(describe_input(layer, input_size, scale));
    blocks.back().stream_scale = scale;
    return blocks;
}

// A cache is on one device, so all layers from the first whose cache is shared become one.
void join_sharing_layers(const ModelSettings& settings, ModelOutline& model) {
    std::vector<Layer>& layers = model.layers;
    auto first = layers.end() - 1;
    for (const Layer& layer : layers) {
        const auto& own = std::get<Attention>(layer[0].body);
        if (own.key.weight != SI_NONE) continue;
        const auto source = std::find_if(layers.rbegin(), layers.rend(), [&](const Layer& each) {
            const auto& other = std::get<Attention>(each[0].body);
            return other.key.weight != SI_NONE && other.window == own.window;
        });
        if (source == layers.rend() ||
            std::get<Attention>(source->at(0).body).kv_heads != own.kv_heads) {
            fail(SI_BAD_MODEL, "setting ", settings.spell(kSharingLayers),
                 " leaves a layer without an earlier one whose cache fits it");
        }
        first = std::min(first, source.base() - 1);
    }
    for (auto later = first + 1; later != layers.end(); ++later)
        first->insert(first->end(), later->begin(), later->end());
    model.has_joined_layers = first + 1 != layers.end();
    layers.erase(first + 1, layers.end());
}

void describe_ends(const LayerScope& scope, ModelOutline& model) {
    describe_gemma_ends(scope, model);
    if (const uint32_t size = scope.settings.count(kInputSize, 0, 0); size != 0) {
        // The table's part and the projection's each count for the root of a half.
        const uint64_t all = uint64_t{size} * model.layers.size();
        model.layer_inputs = {
            scope
                .unbiased({"per_layer_token_embd", "embed_tokens_per_layer"},
                          {all, model.vocabulary_size}, {.direct = true})
                .weight,
            scope.weights.vector(scope.tensor({"per_layer_proj_norm", "per_layer_projection_norm"}),
                                 {size, 1, 1, 1}, {.scale = std::sqrt(0.5F)}),
            scope.unbiased({"per_layer_model_proj", "per_layer_model_projection"},
                           {model.width, all}),
            size, std::sqrt(static_cast<float>(size) / 2)};
    }
    join_sharing_layers(scope.settings, model);
}

}  // namespace

constexpr Architecture kGemma4 = {
    .name = "gemma4",
    .hugging_face_names = {"Gemma4ForCausalLM", "Gemma4ForConditionalGeneration",
                           "Gemma4UnifiedForCausalLM", "Gemma4UnifiedForConditionalGeneration",
                           "gemma4_unified_text", "gemma4_unified", "gemma4_text", "gemma4"},
    .describe_layer = describe_layer,
    .describe_ends = describe_ends,
    .defaults = kDefaults,
    .adapt_settings = adapt_settings,
    .folder_tensors = kSpellings};

}  // namespace sparkinfer
