#include "models/parts.h"

namespace sparkinfer {
namespace {

constexpr Name kKeyHeads = {"ssm.group_count", "linear_num_key_heads"};
constexpr Name kValueHeads = {"ssm.time_step_rank", "linear_num_value_heads"};
constexpr Name kHeadSize = {"ssm.state_size", "linear_key_head_dim"};

}  // namespace

DeltaRule describe_delta_rule(const LayerScope& layer) {
    const ModelSettings& settings = layer.settings;
    DeltaRule rule;
    rule.key_heads = settings.count(kKeyHeads);
    rule.value_heads = settings.count(kValueHeads);
    rule.head_size = settings.count(kHeadSize);
    require_multiple(settings, kValueHeads, rule.value_heads, kKeyHeads, rule.key_heads);
    const uint64_t size = rule.head_size;
    const uint64_t heads = rule.value_heads;
    const uint64_t inner = heads * size;
    const uint64_t before_values = 2 * size * rule.key_heads;
    const uint64_t channels = before_values + inner;
    require_if_stated(settings, {"ssm.inner_size", ""}, inner, SI_BAD_MODEL);
    require_if_stated(settings, {"", "linear_value_head_dim"}, size, SI_UNSUPPORTED);
    require_if_stated(settings, {"ssm.conv_kernel", "linear_conv_kernel_dim"}, SI_CONV_TAPS,
                      SI_UNSUPPORTED);

    using Axis = ValueHeadOrder::Axis;
    const bool in_order = layer.from_gguf() || rule.key_heads == 1 || rule.key_heads == heads;
    // A rotated block of the output's columns mixes two heads, so they must stay where they are.
    constexpr Name kOutput = {"ssm_out", "linear_attn.out_proj"};
    const bool repeats_keys = layer.weights.is_stored_rotated(layer.tensor(kOutput));
    const auto order = [&](Axis axis, uint64_t first, uint64_t run) {
        const bool stays = in_order || (repeats_keys && first == 0);
        return ValueHeadOrder{stays ? Axis::kNone : axis, first,       run, rule.key_heads,
                              rule.value_heads,           repeats_keys};
    };
    const MatrixOptions per_head = {.precise = true, .order = order(Axis::kRows, 0, 1)};
    rule.mixed = layer.unbiased({"attn_qkv", "linear_attn.in_proj_qkv"}, {layer.width, channels},
                                {.order = order(Axis::kRows, before_values, size)});
    rule.gate = layer.unbiased({"attn_gate", "linear_attn.in_proj_z"}, {layer.width, inner},
                               {.order = order(Axis::kRows, 0, size)});
    rule.alpha =
        layer.unbiased({"ssm_alpha", "linear_attn.in_proj_a"}, {layer.width, heads}, per_head);
    rule.beta =
        layer.unbiased({"ssm_beta", "linear_attn.in_proj_b"}, {layer.width, heads}, per_head);
    rule.output =
        layer.unbiased(kOutput, {inner, layer.width}, {.order = order(Axis::kColumns, 0, size)});

    WeightBuilder& weights = layer.weights;
    rule.conv = weights.vector(
        layer.tensor({"ssm_conv1d", "linear_attn.conv1d"}),
        layer.from_gguf() ? Shape{SI_CONV_TAPS, channels, 1, 1}
                          : Shape{SI_CONV_TAPS, 1, channels, 1},
        {.order = order(Axis::kColumns, SI_CONV_TAPS * before_values, SI_CONV_TAPS * size)});
    rule.decay_rate =
        weights.vector(layer.tensor({"ssm_a", "linear_attn.A_log"}, ""), {heads, 1, 1, 1},
                       {layer.from_gguf() ? ValueChange::kNone : ValueChange::kNegatedExp,
                        order(Axis::kColumns, 0, 1)});
    rule.decay_bias = weights.vector(layer.tensor({"ssm_dt.bias", "linear_attn.dt_bias"}, ""),
                                     {heads, 1, 1, 1}, {.order = order(Axis::kColumns, 0, 1)});
    // Unlike the model's other norms, this one is never stored less 1.
    rule.norm = weights.vector(layer.tensor({"ssm_norm", "linear_attn.norm"}), {size, 1, 1, 1});
    if (repeats_keys && !in_order) rule.key_heads = rule.value_heads;
    return rule;
}

}  // namespace sparkinfer
