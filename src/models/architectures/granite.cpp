// Granite 3, and Granite 4 without Mamba: Llama with four scales, dense or with routed experts.
#include <cmath>

#include "formats/diagnose.h"
#include "models/architectures/architectures.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr Name kScoreScale = {"attention.scale", "attention_multiplier"};
constexpr Name kSharedSize = {"expert_shared_feed_forward_length", "shared_intermediate_size"};
constexpr Name kSharedInput = {"", "shared_mlp.input_linear"};
constexpr DefaultSetting kDefaults[] = {{{"", "attention_multiplier"}, 1}};

// Transformers can save the experts under their published names or under its own.
constexpr ExpertNames kPublished = {{"feed_forward_length", "intermediate_size"},
                                    "block_sparse_moe.router.layer",
                                    "block_sparse_moe.input_linear.weight",
                                    "block_sparse_moe.output_linear.weight"};
constexpr ExpertNames kRenamed = {kPublished.length, "block_sparse_moe.router",
                                  "block_sparse_moe.experts.gate_up_proj",
                                  "block_sparse_moe.experts.down_proj"};

bool has_rope(const LayerScope& layer) {
    constexpr Name kPositions = {"", "position_embedding_type"};
    const ModelSettings& settings = layer.settings;
    if (settings.text({"", "model_type"}, "") == "granitemoehybrid") {
        const std::string_view kind = settings.text(kPositions, "nope");
        if (kind != "rope" && kind != "nope") {
            fail(SI_UNSUPPORTED, "the value ", quote_name(kind), " of ", settings.spell(kPositions),
                 " is not supported");
        }
        return kind == "rope";
    }
    return settings.flag({"rope.scaling.finetuned", ""}, true);
}

// GGUF writes 0 for a scale that is not set.
double scale_of(const LayerScope& layer, Name name, double usual = 1) {
    if (layer.from_gguf() && layer.settings.is_zero(name)) return usual;
    return layer.settings.positive(name, usual);
}

Attention describe_scaled_attention(const LayerScope& layer) {
    Attention attention = describe_attention(
        layer, {.rope_pairing = llama_pairing(layer), .has_rope = has_rope(layer)});
    const double usual = 1 / std::sqrt(attention.head_size);
    scale_scores(attention, scale_of(layer, kScoreScale, usual) / usual);
    return attention;
}

DenseFeedForward describe_shared_mlp(const LayerScope& layer) {
    if (layer.from_gguf()) return describe_shared_expert(layer, layer.settings.count(kSharedSize));
    return describe_fused_dense(layer, kSharedInput, {"", "shared_mlp.output_linear"}, kSharedSize);
}

Block describe_feed_forward(const LayerScope& layer) {
    const int32_t norm = layer.norm(kFeedForwardNorm, layer.width);
    if (layer.settings.count(kExpertCount, 0, 0) == 0) {
        return {norm, layer.has(kSharedInput) ? describe_shared_mlp(layer)
                                              : describe_dense(layer, kActivation)};
    }
    RoutedFeedForward routed =
        describe_routed(layer, 0, layer.has({"", kRenamed.router}) ? kRenamed : kPublished);
    if (layer.settings.count(kSharedSize, 0, 0) != 0) routed.shared = describe_shared_mlp(layer);
    return {norm, routed};
}

Layer describe_layer(const LayerScope& layer) {
    return {{layer.norm(kMixerNorm, layer.width), describe_scaled_attention(layer)},
            describe_feed_forward(layer)};
}

// Every block's result is scaled before it joins the stream. Dividing the stream by that scale
// instead gives the same norms, and lets each block's last product add the stream itself.
void describe_ends(const LayerScope& scope, ModelOutline& model) {
    constexpr Name kResidual = {"residual_scale", "residual_multiplier"};
    const double residual = scale_of(scope, kResidual);
    model.embedding_scale =
        static_cast<float>(scale_of(scope, {"embedding_scale", "embedding_multiplier"}) / residual);
    model.epsilon = static_cast<float>(model.epsilon / (residual * residual));
    if (!std::isnormal(model.embedding_scale) || !std::isnormal(model.epsilon)) {
        fail(SI_BAD_MODEL, "setting ", scope.settings.spell(kResidual), " is out of range");
    }
    const double divisor = scale_of(scope, {"logit_scale", "logits_scaling"});
    model.output_norm = scope.weights.vector(scope.tensor(kOutputNorm), {model.width, 1, 1, 1},
                                             {.scale = static_cast<float>(1 / divisor)});
}

}  // namespace

constexpr Architecture kGranite = {
    "granite",
    {"GraniteForCausalLM", "GraniteMoeHybridForCausalLM", "granite", "granitemoehybrid"},
    describe_layer,
    ValueChange::kNone,
    describe_ends,
    kDefaults};

constexpr Architecture kGraniteMoe = {
    "granitemoe",
    {"GraniteMoeForCausalLM", "GraniteMoeSharedForCausalLM", "granitemoe", "granitemoeshared"},
    describe_layer,
    ValueChange::kNone,
    describe_ends,
    kDefaults};

}  // namespace sparkinfer
