#include "models/parts.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

// Experts come as one tensor per projection, with or without gate and up fused, or as one each.
DenseFeedForward describe_experts(const LayerScope& layer, uint64_t count) {
    const uint64_t hidden =
        layer.settings.count({"expert_feed_forward_length", "moe_intermediate_size"});
    const MatrixShape in = {layer.width, hidden, count};
    const MatrixShape out = {hidden, layer.width, count};
    WeightBuilder& weights = layer.weights;
    const std::string fused =
        layer.tensor({"ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"}, "");
    const std::string down = layer.tensor({"ffn_down_exps.weight", "mlp.experts.down_proj"}, "");
    if (!weights.has(fused) && layer.from_gguf()) {
        return {layer.unbiased({"ffn_gate_exps", ""}, in),
                layer.unbiased({"ffn_up_exps", ""}, in),
                {weights.matrix(down, out)}};
    }
    if (weights.has(fused) || weights.has(down)) {
        const MatrixShape whole = {layer.width, 2 * hidden, count};
        return {{weights.matrix_slice(fused, whole, {0, hidden, "gate"})},
                {weights.matrix_slice(fused, whole, {hidden, hidden, "up"})},
                {weights.matrix(down, out)}};
    }
    const std::string experts = layer.prefix + "mlp.experts.";
    return {{weights.stacked_matrix(experts, ".gate_proj.weight", in)},
            {weights.stacked_matrix(experts, ".up_proj.weight", in)},
            {weights.stacked_matrix(experts, ".down_proj.weight", out)}};
}

}  // namespace

DenseFeedForward describe_dense(const LayerScope& layer) {
    const uint64_t hidden =
        layer.settings.layer_count({"feed_forward_length", "intermediate_size"}, layer.index);
    const bool biased = layer.settings.flag({"", "mlp_bias"}, false);
    return {layer.linear({"ffn_gate", "mlp.gate_proj"}, {layer.width, hidden}, biased),
            layer.linear({"ffn_up", "mlp.up_proj"}, {layer.width, hidden}, biased),
            layer.linear({"ffn_down", "mlp.down_proj"}, {hidden, layer.width}, biased)};
}

RoutedFeedForward describe_routed(const LayerScope& layer) {
    constexpr Name kExpertsUsed = {"expert_used_count", "num_experts_per_tok"};
    const Settings& settings = layer.settings;
    RoutedFeedForward routed;
    routed.expert_count = settings.count(kExpertCount);
    routed.experts_used = settings.count(kExpertsUsed);
    if (routed.experts_used > routed.expert_count) {
        fail(SI_BAD_MODEL, "setting ", settings.spell(kExpertsUsed), " (", routed.experts_used,
             ") exceeds ", settings.spell(kExpertCount), " (", routed.expert_count, ")");
    }
    routed.router = layer.unbiased({"ffn_gate_inp", "mlp.gate"}, {layer.width, routed.expert_count},
                                   {.precise = true});
    routed.experts = describe_experts(layer, routed.expert_count);
    return routed;
}

void add_gated_shared_expert(const LayerScope& layer, RoutedFeedForward& routed) {
    const uint64_t hidden = layer.settings.count(
        {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"});
    routed.shared = {
        layer.unbiased({"ffn_gate_shexp", "mlp.shared_expert.gate_proj"}, {layer.width, hidden}),
        layer.unbiased({"ffn_up_shexp", "mlp.shared_expert.up_proj"}, {layer.width, hidden}),
        layer.unbiased({"ffn_down_shexp", "mlp.shared_expert.down_proj"}, {hidden, layer.width})};
    routed.shared_gate = layer.unbiased({"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
                                        {layer.width, 1}, {.precise = true});
}

}  // namespace sparkinfer
