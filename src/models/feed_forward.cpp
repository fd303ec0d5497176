#include "formats/diagnose.h"
#include "models/parts.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr Name kGate = {"ffn_gate", "mlp.gate_proj"};
constexpr Name kScoring = {"expert_gating_func", ""};

// Experts come as one tensor per projection, with or without gate and up fused, or as one each.
DenseFeedForward describe_experts(const LayerScope& layer, uint64_t width, uint64_t count,
                                  const ExpertNames& names) {
    const uint64_t hidden = layer.settings.layer_count(names.length, layer.index);
    const MatrixShape in = {width, hidden, count};
    const MatrixShape out = {hidden, width, count};
    WeightBuilder& weights = layer.weights;
    const std::string fused = layer.tensor({"ffn_gate_up_exps.weight", names.gate_up}, "");
    const std::string down = layer.tensor({"ffn_down_exps.weight", names.down}, "");
    const std::string experts = layer.prefix + layer.respelled("mlp.experts.");
    if (!weights.has(fused) && layer.from_gguf() && !weights.has(experts + "0.gate_proj.weight")) {
        return {layer.unbiased({"ffn_gate_exps", ""}, in),
                layer.unbiased({"ffn_up_exps", ""}, in),
                {weights.matrix(down, out)}};
    }
    if (weights.has(fused) || weights.has(down)) {
        const MatrixShape whole = {width, 2 * hidden, count};
        return {{weights.matrix_slice(fused, whole, {0, hidden, "gate"})},
                {weights.matrix_slice(fused, whole, {hidden, hidden, "up"})},
                {weights.matrix(down, out)}};
    }
    return {{weights.stacked_matrix(experts, layer.respelled(".gate_proj.weight"), in)},
            {weights.stacked_matrix(experts, layer.respelled(".up_proj.weight"), in)},
            {weights.stacked_matrix(experts, layer.respelled(".down_proj.weight"), out)}};
}

// Transformers saves some tensors under another name than their publisher did.
Name spelled(const LayerScope& layer, Name usual, std::string_view other,
             std::string_view suffix = ".weight") {
    const Name renamed = {usual.gguf, other};
    return layer.weights.has(layer.tensor(renamed, suffix)) ? renamed : usual;
}

si_scoring scoring_of(const ModelSettings& settings, std::optional<si_scoring> fallback) {
    if (fallback && !settings.has(kScoring)) return *fallback;
    const uint32_t number = settings.count(kScoring, {}, 0);
    if (number != 1 && number != 2) {
        fail(SI_UNSUPPORTED, "setting ", settings.spell(kScoring), " is ", number,
             ", but must be 1 (softmax) or 2 (sigmoid)");
    }
    return number == 1 ? SI_SCORING_SOFTMAX : SI_SCORING_SIGMOID;
}

DenseFeedForward dense_of(const LayerScope& layer, uint64_t hidden, Name activation,
                          std::string_view usual) {
    const std::string_view function = layer.settings.text(activation, usual);
    if (function != kGelu && function != "silu" && function != "swish") {
        fail(SI_UNSUPPORTED, "the activation ", quote_name(function), " in ",
             layer.settings.spell(activation), " is not supported");
    }
    const bool biased = layer.settings.flag({"", "mlp_bias"}, false);
    return {layer.linear(kGate, {layer.width, hidden}, biased),
            layer.linear({"ffn_up", "mlp.up_proj"}, {layer.width, hidden}, biased),
            layer.linear({"ffn_down", "mlp.down_proj"}, {hidden, layer.width}, biased),
            {.gating = function == kGelu ? SI_GATING_GELU : SI_GATING_SILU}};
}

}  // namespace

DenseFeedForward describe_dense(const LayerScope& layer, Name activation, std::string_view usual) {
    return dense_of(layer, layer.settings.layer_count(kDenseLength, layer.index), activation,
                    usual);
}

DenseFeedForward describe_dense_as_stored(const LayerScope& layer, Name activation,
                                          std::string_view usual) {
    const uint64_t hidden = layer.weights.rows_of(layer.tensor(kGate));
    return dense_of(layer, std::max<uint64_t>(hidden, 1), activation, usual);
}

DenseFeedForward describe_fused_dense(const LayerScope& layer, Name gate_up, Name down,
                                      Name length) {
    const uint64_t hidden = layer.settings.layer_count(length, layer.index);
    const auto half = [&](Slice rows) {
        return Linear{
            layer.weights.matrix_slice(layer.tensor(gate_up), {layer.width, 2 * hidden}, rows)};
    };
    return {half({0, hidden, "gate"}), half({hidden, hidden, "up"}),
            layer.unbiased(down, {hidden, layer.width})};
}

RoutedFeedForward describe_router(const LayerScope& layer, Name router) {
    const ModelSettings& settings = layer.settings;
    RoutedFeedForward routed;
    routed.expert_count = settings.count(kExpertCount);
    routed.experts_used = settings.layer_count(kExpertsUsed, layer.index);
    if (routed.experts_used > routed.expert_count) {
        fail(SI_BAD_MODEL, "setting ", settings.spell(kExpertsUsed), " (", routed.experts_used,
             ") exceeds ", settings.spell(kExpertCount), " (", routed.expert_count, ")");
    }
    routed.router = layer.unbiased(router, {layer.width, routed.expert_count}, {.precise = true});
    return routed;
}

RoutedFeedForward describe_routed(const LayerScope& layer, uint32_t latent_width,
                                  const ExpertNames& names) {
    RoutedFeedForward routed = describe_router(layer, {kRouter.gguf, names.router});
    routed.experts = describe_experts(layer, latent_width != 0 ? latent_width : layer.width,
                                      routed.expert_count, names);
    return routed;
}

void describe_scoring(const LayerScope& layer, std::optional<si_scoring> fallback,
                      RoutedFeedForward& routed, bool needs_bias) {
    constexpr Name kGroups = {"expert_group_count", ""};
    const ModelSettings& settings = layer.settings;
    if (!settings.is_zero(kGroups)) require_if_stated(settings, kGroups, 1, SI_UNSUPPORTED);
    routed.scoring = scoring_of(settings, fallback);
    routed.normalise = settings.flag(kNormalise, !layer.from_gguf());
    routed.scale = settings.is_zero(kRouteScale) && layer.from_gguf()
                       ? 1
                       : static_cast<float>(settings.positive(kRouteScale, 1));
    const std::string bias =
        layer.tensor(spelled(layer, {"exp_probs_b.bias", "mlp.experts.e_score_correction_bias"},
                             "mlp.gate.e_score_correction_bias", ""),
                     "");
    if (routed.scoring == SI_SCORING_SIGMOID && (needs_bias || layer.weights.has(bias))) {
        routed.choice_bias = layer.weights.vector(bias, {routed.expert_count, 1, 1, 1});
    } else if (layer.weights.has(bias)) {
        fail(SI_UNSUPPORTED, "softmax routing (", settings.spell(kScoring), ") with the bias '",
             bias, "' is not supported");
    }
}

DenseFeedForward describe_shared_expert(const LayerScope& layer, uint64_t hidden) {
    const auto part = [&](std::string_view gguf, std::string_view name, MatrixShape shape) {
        const std::string usual = concat("mlp.shared_expert.", name);
        const std::string other = concat("mlp.shared_experts.", name);
        return layer.unbiased(spelled(layer, {gguf, usual}, other), shape);
    };
    return {part("ffn_gate_shexp", "gate_proj", {layer.width, hidden}),
            part("ffn_up_shexp", "up_proj", {layer.width, hidden}),
            part("ffn_down_shexp", "down_proj", {hidden, layer.width})};
}

void add_gated_shared_expert(const LayerScope& layer, RoutedFeedForward& routed) {
    routed.shared = describe_shared_expert(layer, layer.settings.count(kSharedLength));
    routed.shared_gate = layer.unbiased({"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
                                        {layer.width, 1}, {.precise = true});
}

}  // namespace sparkinfer
