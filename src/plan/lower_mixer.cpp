#include "plan/lower_parts.h"

namespace sparkinfer {
namespace {

int32_t add_convolution(PlanBuilder& plan, si_convolution op) {
    op.output = plan.new_value(plan.width(op.input));
    op.state = plan.emitted(SI_OP_CONVOLUTION);
    plan.emit(SI_OP_CONVOLUTION, "convolution").convolution = op;
    return op.output;
}

}  // namespace

Mixed add_mixer(PlanBuilder& plan, const Attention& layer, int32_t input) {
    std::vector<si_projection> projections;
    int32_t query = plan.project_if_any(layer.query, input, projections);
    const int32_t key = plan.project_if_any(layer.key, input, projections);
    int32_t value = plan.project_if_any(layer.value, input, projections);
    const std::vector paths(projections.size(), kInt8);
    const int32_t gate = plan.project_if_any(layer.gate, input, projections);
    plan.matmul("attention_in", projections, paths);

    if (value == SI_NONE) value = key;
    if (value != SI_NONE && layer.normalises_value) {
        value = plan.group_norm("value_norm", {value, SI_NONE, SI_NONE, SI_NONE, layer.head_size,
                                               plan.model().epsilon});
    }
    if (layer.growth_period != 0) {
        query = plan.position("query_growth", {query, SI_NONE, SI_NONE, layer.head_size, 0,
                                               layer.growth_period, layer.growth});
    }
    return {"attention_out", plan.attend(layer, query, key, value, gate)};
}

Mixed add_mixer(PlanBuilder& plan, const LatentAttention& layer, int32_t input) {
    const bool factored = layer.query_norm != SI_NONE;
    si_projection query = plan.project(factored ? layer.query_down : layer.query, input);
    si_projection latent = plan.project(layer.latent, input);
    std::vector<si_projection> projections = {query, latent};
    const int32_t gate = plan.project_if_any(layer.gate, input, projections);
    plan.matmul("latent_in", projections, std::vector(projections.size(), kInt8));
    if (factored) {
        query = plan.project(layer.query, plan.norm(query.output, layer.query_norm, layer.epsilon));
        plan.matmul("latent_query", {query}, {kInt8});
    }
    if (layer.frequencies != SI_NONE) {
        const auto rotate = [&](int32_t& value, uint32_t heads) {
            value = plan.position("latent_rope",
                                  {value, layer.frequencies, SI_NONE, plan.width(value) / heads,
                                   2 * plan.model().weights[layer.frequencies].columns});
        };
        rotate(query.output, layer.heads);
        rotate(latent.output, 1);
    }

    const int32_t attended = plan.new_value(plan.model().weights[layer.output.weight].columns);
    const uint32_t cache = plan.emitted(SI_OP_LATENT_ATTENTION);
    plan.emit(SI_OP_LATENT_ATTENTION, "latent_attention").latent_attention = {
        .query = query.output,
        .latent = latent.output,
        .gate = gate,
        .latent_norm = layer.latent_norm,
        .key_up = layer.key_up,
        .value_up = layer.value_up,
        .output = attended,
        .cache = cache,
        .heads = layer.heads,
        .epsilon = layer.epsilon.value_or(plan.model().epsilon)};
    return {"latent_out", attended};
}

Mixed add_mixer(PlanBuilder& plan, const ChannelDelta& layer, int32_t input) {
    const si_projection query = plan.project(layer.query, input);
    const si_projection key = plan.project(layer.key, input);
    const si_projection value = plan.project(layer.value, input);
    const si_projection gate = plan.project(layer.gate, input);
    plan.matmul("delta_in", {query, key, value, gate}, {kInt8, kInt8, kInt8, kInt8});
    const si_projection reduced = plan.project(layer.alpha_down, input);
    const si_projection beta = plan.project(layer.beta, input);
    plan.matmul("delta_gates", {reduced, beta});
    const si_projection alpha = plan.project(layer.alpha_up, reduced.output);
    plan.matmul("delta_decay", {alpha});

    const int32_t recalled = plan.new_value(layer.heads * layer.head_size);
    const uint32_t state = plan.emitted(SI_OP_CHANNEL_DELTA);
    plan.emit(SI_OP_CHANNEL_DELTA, "channel_delta").channel_delta = {
        .query = query.output,
        .key = key.output,
        .value = value.output,
        .gate = gate.output,
        .alpha = alpha.output,
        .beta = beta.output,
        .conv = layer.conv,
        .decay_rate = layer.decay_rate,
        .decay_bias = layer.decay_bias,
        .norm = layer.norm,
        .output = recalled,
        .state = state,
        .heads = layer.heads,
        .head_size = layer.head_size,
        .decay_floor = layer.decay_floor,
        .epsilon = plan.model().epsilon};
    return {"delta_out", recalled};
}

Mixed add_mixer(PlanBuilder& plan, const DeltaRule& layer, int32_t input) {
    const si_projection mixed = plan.project(layer.mixed, input);
    const si_projection gate = plan.project(layer.gate, input);
    const si_projection alpha = plan.project(layer.alpha, input);
    const si_projection beta = plan.project(layer.beta, input);
    plan.matmul("delta_in", {mixed, gate, alpha, beta}, {kInt8, kInt8});

    const int32_t recalled = plan.new_value(layer.value_heads * layer.head_size);
    const uint32_t state = plan.emitted(SI_OP_DELTA_RULE);
    plan.emit(SI_OP_DELTA_RULE, "delta_rule").delta_rule = {.mixed = mixed.output,
                                                            .gate = gate.output,
                                                            .alpha = alpha.output,
                                                            .beta = beta.output,
                                                            .conv = layer.conv,
                                                            .decay_rate = layer.decay_rate,
                                                            .decay_bias = layer.decay_bias,
                                                            .norm = layer.norm,
                                                            .output = recalled,
                                                            .state = state,
                                                            .key_heads = layer.key_heads,
                                                            .value_heads = layer.value_heads,
                                                            .head_size = layer.head_size,
                                                            .epsilon = plan.model().epsilon};
    return {"delta_out", recalled};
}

Mixed add_mixer(PlanBuilder& plan, const ShortConvolution& layer, int32_t input) {
    const si_projection before = plan.project(layer.before, input);
    const si_projection after = plan.project(layer.after, input);
    const si_projection own = plan.project(layer.input, input);
    plan.matmul("convolution_in", {before, after, own}, {kInt8, kInt8, kInt8});
    return {"convolution_out",
            add_convolution(plan, {own.output, before.output, after.output, layer.taps, SI_NONE})};
}

Mixed add_mixer(PlanBuilder& plan, const StateSpace& layer, int32_t input) {
    const si_projection mixed = plan.project(layer.mixed, input);
    const si_projection gate = plan.project(layer.gate, input);
    const si_projection time = plan.project(layer.time, input);
    plan.matmul("state_space_in", {mixed, gate, time}, {kInt8, kInt8});

    const uint32_t width = plan.width(gate.output);
    const si_state_space op = {.mixed = add_convolution(plan, {.input = mixed.output,
                                                               .before = SI_NONE,
                                                               .after = SI_NONE,
                                                               .taps = layer.taps,
                                                               .bias = layer.conv_bias,
                                                               .activates = 1}),
                               .time = time.output,
                               .decay_rate = layer.decay_rate,
                               .time_bias = layer.time_bias,
                               .skip = layer.skip,
                               .output = plan.new_value(width),
                               .state = plan.emitted(SI_OP_STATE_SPACE),
                               .heads = layer.heads,
                               .groups = layer.groups,
                               .head_size = layer.head_size,
                               .state_size = layer.state_size};
    plan.emit(SI_OP_STATE_SPACE, "state_space").state_space = op;
    return {"state_space_out",
            plan.group_norm("gated_norm", {op.output, gate.output, layer.norm, SI_NONE,
                                           width / layer.groups, plan.model().epsilon})};
}

}  // namespace sparkinfer
