#include <variant>

#include "plan/lower_parts.h"

namespace sparkinfer {
namespace {

// The values that experts read.
struct Routed {
    int32_t logits, input;
    int32_t shared_hidden = SI_NONE, shared_gate = SI_NONE;
};

// With the other products of the layer's input, the shared expert's among them if `with_shared`.
Routed add_router(PlanBuilder& plan, const RoutedFeedForward& layer, const BlockInputs& inputs,
                  bool with_shared) {
    const int32_t input = inputs.normed;
    std::vector<si_projection> projections = {plan.project(
        layer.router,
        layer.router_norm != SI_NONE ? plan.norm(inputs.raw, layer.router_norm) : input)};
    Routed routed = {.logits = projections.front().output, .input = input};
    routed.shared_gate = plan.project_if_any(layer.shared_gate, input, projections);
    if (layer.latent) routed.input = plan.project_if_any(layer.latent->down, input, projections);
    si_activation activation{};
    if (layer.shared && with_shared) {
        routed.shared_hidden =
            projections.emplace_back(plan.project_gated(*layer.shared, input)).output;
        activation = layer.shared->activation;
    }
    // Beside a latent space these are large products, and not otherwise.
    std::vector paths(layer.latent ? projections.size() : 1, kInt8);
    paths.front() = 0;
    plan.matmul("router", projections, paths, activation);
    return routed;
}

int32_t add_experts(PlanBuilder& plan, const RoutedFeedForward& layer, const Routed& routed,
                    int32_t stream) {
    const WeightTable& weights = plan.model().weights;
    const int32_t routes = plan.new_value(layer.experts_used, SI_VALUE_ROUTES);
    plan.emit(SI_OP_ROUTE, "route").route = {
        routed.logits, routes,       layer.normalise ? 1U : 0U, layer.scoring, layer.choice_bias,
        layer.scale,   layer.factors};

    const si_projection gated = plan.project_gated(layer.experts, routed.input);
    const int32_t hidden =
        plan.new_value(plan.width(gated.output), SI_VALUE_F32, layer.experts_used);
    plan.emit(SI_OP_EXPERT_UP, "expert_up").expert_up = {routes, gated.main, gated.up, hidden,
                                                         layer.experts.activation};

    const si_product down = plan.product(layer.experts.down, hidden);
    const si_product shared = layer.shared && routed.shared_hidden != SI_NONE
                                  ? plan.product(layer.shared->down, routed.shared_hidden)
                                  : kNoProduct;
    const int32_t output = plan.new_value(weights[down.weight].rows);
    plan.emit(SI_OP_EXPERT_DOWN, "expert_down").expert_down = {
        routes, down, shared, routed.shared_gate, stream, output};
    return output;
}

int32_t add_shared_down(PlanBuilder& plan, const RoutedFeedForward& layer, const Routed& routed,
                        int32_t stream) {
    if (!layer.shared) return stream;
    if (routed.shared_gate == SI_NONE) {
        return add_to_stream(plan, "shared_down", layer.shared->down, routed.shared_hidden, stream);
    }
    // A sigmoid gate is a router with one expert.
    const int32_t routes = plan.new_value(1, SI_VALUE_ROUTES);
    plan.emit(SI_OP_ROUTE, "shared_gate").route = {
        routed.shared_gate, routes, 0, SI_SCORING_SIGMOID, SI_NONE, 1, SI_NONE};
    const si_product down = plan.product(layer.shared->down, routed.shared_hidden);
    const int32_t output = plan.new_value(plan.model().width);
    plan.emit(SI_OP_EXPERT_DOWN, "shared_down").expert_down = {routes,  down,   kNoProduct,
                                                               SI_NONE, stream, output};
    return output;
}

int32_t leave_latent_space(PlanBuilder& plan, const LatentSpace& latent, int32_t sum,
                           int32_t stream) {
    if (latent.norm != SI_NONE) sum = plan.norm(sum, latent.norm);
    return add_to_stream(plan, "latent_up", latent.up, sum, stream);
}

bool host_adds_stream(const Block& block) {
    const auto* part = std::get_if<RoutedFeedForward>(&block.body);
    return block.is_plain() && !block.sets_stream_aside && (part == nullptr || !part->latent);
}

}  // namespace

int32_t add_body(PlanBuilder& plan, const DenseFeedForward& layer, const Division& division,
                 const BlockInputs& inputs, int32_t stream) {
    const si_projection hidden = plan.project_gated(layer, inputs.normed);
    plan.matmul("gate_up", {hidden}, {kInt8OrFp8}, layer.activation);
    const int32_t own =
        add_to_stream(plan, "down", layer.down, hidden.output, own_stream(division, stream));
    return sum_over_ranks(plan, division, {own})[0];
}

int32_t add_body(PlanBuilder& plan, const RoutedFeedForward& layer, const Division& division,
                 const BlockInputs& inputs, int32_t stream) {
    const int32_t own = own_stream(division, stream);
    const Routed routed = add_router(plan, layer, inputs, true);
    if (!layer.latent)
        return sum_over_ranks(plan, division, {add_experts(plan, layer, routed, own)})[0];

    std::vector<int32_t> sums = {add_experts(plan, layer, {routed.logits, routed.input}, SI_NONE)};
    if (layer.shared) sums.push_back(add_shared_down(plan, layer, routed, own));
    sums = sum_over_ranks(plan, division, sums);
    return leave_latent_space(plan, *layer.latent, sums[0], layer.shared ? sums[1] : stream);
}

int32_t add_body(PlanBuilder& plan, const LayerInput& layer, const Division& /*division*/,
                 const BlockInputs& inputs, int32_t stream) {
    const si_projection gate = plan.project(layer.gate, inputs.normed);
    plan.matmul("layer_input_gate", {gate});
    const uint32_t size = plan.width(gate.output);
    si_row_op gated = row_op_of(gate.output);
    gated.function = SI_FUNCTION_GELU;
    gated.factor = plan.join({{inputs.layer_inputs, layer.index * size, SI_NONE}}, size);
    return add_to_stream(plan, "layer_input_out", layer.output, plan.row_op("layer_input", gated),
                         stream);
}

// The shared expert runs while the host has the routed ones.
int32_t add_hosted_body(PlanBuilder& plan, const Block& block, uint32_t link,
                        const BlockInputs& inputs, int32_t stream) {
    const int32_t input = inputs.normed;
    const auto send = [&](const char* name, std::vector<int32_t> values) {
        if (host_adds_stream(block)) values.push_back(stream);
        return plan.send(name, link, values, {plan.width(values[0])});
    };
    const auto* part = std::get_if<RoutedFeedForward>(&block.body);
    if (part == nullptr) return plan.receive(send("cpu_feed_forward", {input}))[0];

    Routed routed = add_router(plan, *part, inputs, false);
    const si_op sent = send("cpu_experts", {routed.input, routed.logits});
    if (part->shared) {
        const si_projection hidden = plan.project_gated(*part->shared, input);
        plan.matmul("shared_gate_up", {hidden}, {part->latent ? kInt8 : 0},
                    part->shared->activation);
        routed.shared_hidden = hidden.output;
    }
    if (!part->latent) return add_shared_down(plan, *part, routed, plan.receive(sent)[0]);
    stream = add_shared_down(plan, *part, routed, stream);
    return leave_latent_space(plan, *part->latent, plan.receive(sent)[0], stream);
}

Plan lower_hosted(const ModelDescription& model, uint32_t layer, uint32_t max_rows) {
    PlanBuilder plan(model, max_rows, false);
    const Block& block = last_feed_forward(model.layers[layer]);
    const auto* part = std::get_if<RoutedFeedForward>(&block.body);
    const int32_t input = plan.new_given(
        part != nullptr ? model.weights[part->experts.gate.weight].columns : model.width);
    const int32_t logits = part != nullptr ? plan.new_given(part->expert_count) : SI_NONE;
    const int32_t stream = host_adds_stream(block) ? plan.new_given(model.width) : SI_NONE;
    plan.add_returned(part != nullptr ? add_experts(plan, *part, {logits, input}, stream)
                                      : add_body(plan, std::get<DenseFeedForward>(block.body), {},
                                                 {input}, stream));
    plan.begin_head();
    return plan.finish();
}

}  // namespace sparkinfer
