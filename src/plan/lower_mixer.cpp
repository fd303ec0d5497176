#include "plan/lower_parts.h"

namespace sparkinfer {

Mixed add_mixer(PlanBuilder& plan, const Attention& layer, int32_t input) {
    const si_projection query = plan.project(layer.query, input);
    const si_projection key = plan.project(layer.key, input);
    const si_projection value = plan.project(layer.value, input);
    std::vector<si_projection> projections = {query, key, value};
    const int32_t gate = plan.project_if_any(layer.gate, input, projections);
    plan.matmul("attention_in", projections, {kInt8, kInt8, kInt8});

    const int32_t attended = plan.attend(layer, query.output, key.output, value.output, gate);
    return {"attention_out", attended};
}

Mixed add_mixer(PlanBuilder& plan, const LatentAttention& layer, int32_t input) {
    const bool factored = layer.query_norm != SI_NONE;
    si_projection query = plan.project(factored ? layer.query_down : layer.query, input);
    const si_projection latent = plan.project(layer.latent, input);
    std::vector<si_projection> projections = {query, latent};
    const int32_t gate = plan.project_if_any(layer.gate, input, projections);
    plan.matmul("latent_in", projections, std::vector(projections.size(), kInt8));
    if (factored) {
        query = plan.project(layer.query, plan.norm(query.output, layer.query_norm));
        plan.matmul("latent_query", {query}, {kInt8});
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
        .epsilon = plan.model().epsilon};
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

}  // namespace sparkinfer
