#include <variant>

#include "plan/lower_parts.h"

namespace sparkinfer {
namespace {

// The values that experts read.
struct Routed {
    int32_t logits, input;
    int32_t shared_hidden = SI_NONE, shared_gate = SI_NONE;
};

int32_t add_dense(PlanBuilder& plan, const DenseFeedForward& layer, int32_t input, int32_t stream) {
    const si_projection hidden = plan.project_gated(layer, input);
    plan.matmul("gate_up", {hidden}, {kInt8OrFp8}, layer.activation);
    return add_to_stream(plan, "down", layer.down, hidden.output, stream);
}

// With the other products of the layer's input, the shared expert's among them if `with_shared`.
Routed add_router(PlanBuilder& plan, const RoutedFeedForward& layer, int32_t input,
                  bool with_shared) {
    std::vector<si_projection> projections = {plan.project(layer.router, input)};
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

si_route route(const RoutedFeedForward& layer, int32_t logits, int32_t output) {
    return {logits,     output, layer.normalise ? 1U : 0U, layer.scoring, layer.choice_bias,
            layer.scale};
}

int32_t add_experts(PlanBuilder& plan, const RoutedFeedForward& layer, const Routed& routed,
                    int32_t stream) {
    const WeightTable& weights = plan.model().weights;
    const int32_t routes = plan.new_value(layer.experts_used, SI_VALUE_ROUTES);
    plan.emit(SI_OP_ROUTE, "route").route = route(layer, routed.logits, routes);

    const si_product gate = plan.product(layer.experts.gate, routed.input);
    const si_product up = plan.product(layer.experts.up, routed.input);
    const int32_t hidden =
        plan.new_value(weights[gate.weight].rows, SI_VALUE_F32, layer.experts_used);
    plan.emit(SI_OP_EXPERT_UP, "expert_up").expert_up = {routes, gate, up, hidden,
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

int32_t add_prepared_experts(PlanBuilder& plan, const RoutedFeedForward& layer,
                             const Routed& routed) {
    const DenseFeedForward& experts = layer.experts;
    const int32_t output = plan.new_value(plan.width(routed.input));
    plan.emit(SI_OP_PREPARED_EXPERTS, "prepared_experts").prepared_experts = {
        .route = route(layer, routed.logits, SI_NONE),
        .slots = layer.experts_used,
        .input = routed.input,
        .output = output,
        .gate = experts.gate.weight,
        .up = experts.up.weight,
        .down = experts.down.weight,
        .activation = experts.activation};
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
    plan.emit(SI_OP_ROUTE, "shared_gate").route = {routed.shared_gate, routes,  0,
                                                   SI_SCORING_SIGMOID, SI_NONE, 1};
    const si_product down = plan.product(layer.shared->down, routed.shared_hidden);
    const int32_t output = plan.new_value(plan.width(stream));
    plan.emit(SI_OP_EXPERT_DOWN, "shared_down").expert_down = {routes,  down,   kNoProduct,
                                                               SI_NONE, stream, output};
    return output;
}

int32_t leave_latent_space(PlanBuilder& plan, const LatentSpace& latent, int32_t sum,
                           int32_t stream) {
    if (latent.norm != SI_NONE) sum = plan.norm(sum, latent.norm);
    return add_to_stream(plan, "latent_up", latent.up, sum, stream);
}

}  // namespace

int32_t add_feed_forward(PlanBuilder& plan, const Layer& layer, const Division& division,
                         bool prepares_experts, int32_t input, int32_t stream) {
    const int32_t own = own_stream(division, stream);
    if (const auto* dense = std::get_if<DenseFeedForward>(&layer.feed_forward)) {
        return sum_over_ranks(plan, division, {add_dense(plan, *dense, input, own)})[0];
    }
    const auto& part = std::get<RoutedFeedForward>(layer.feed_forward);
    const Routed routed = add_router(plan, part, input, true);
    if (!part.latent)
        return sum_over_ranks(plan, division, {add_experts(plan, part, routed, own)})[0];

    std::vector<int32_t> sums = {
        prepares_experts ? add_prepared_experts(plan, part, routed)
                         : add_experts(plan, part, {routed.logits, routed.input}, SI_NONE)};
    if (part.shared) sums.push_back(add_shared_down(plan, part, routed, own));
    sums = sum_over_ranks(plan, division, sums);
    return leave_latent_space(plan, *part.latent, sums[0], part.shared ? sums[1] : stream);
}

// The shared expert follows the router, so that it runs while the host has the routed ones.
int32_t add_hosted_feed_forward(PlanBuilder& plan, const Layer& layer, uint32_t link, int32_t input,
                                int32_t stream) {
    const auto* part = std::get_if<RoutedFeedForward>(&layer.feed_forward);
    if (part == nullptr) {
        return plan.exchange("cpu_feed_forward", link, {input, stream}, {plan.width(stream)})[0];
    }
    Routed routed = add_router(plan, *part, input, false);
    if (part->shared) {
        const si_projection hidden = plan.project_gated(*part->shared, input);
        plan.matmul("shared_gate_up", {hidden}, {part->latent ? kInt8 : 0},
                    part->shared->activation);
        routed.shared_hidden = hidden.output;
    }
    const auto ask_host = [&](const std::vector<int32_t>& inputs) {
        return plan.exchange("cpu_experts", link, inputs, {plan.width(routed.input)})[0];
    };
    if (!part->latent) {
        return add_shared_down(plan, *part, routed,
                               ask_host({routed.input, routed.logits, stream}));
    }
    stream = add_shared_down(plan, *part, routed, stream);
    return leave_latent_space(plan, *part->latent, ask_host({routed.input, routed.logits}), stream);
}

Plan lower_hosted(const ModelDescription& model, uint32_t layer, uint32_t max_rows) {
    PlanBuilder plan(model, max_rows, false);
    const auto& feed_forward = model.layers[layer].feed_forward;
    if (const auto* part = std::get_if<RoutedFeedForward>(&feed_forward)) {
        const int32_t input = plan.new_given(model.weights[part->experts.gate.weight].columns);
        const int32_t logits = plan.new_given(part->expert_count);
        const int32_t stream = part->latent ? SI_NONE : plan.new_given(model.width);
        plan.add_returned(add_experts(plan, *part, {logits, input}, stream));
    } else {
        const int32_t input = plan.new_given(model.width);
        const int32_t stream = plan.new_given(model.width);
        plan.add_returned(add_dense(plan, std::get<DenseFeedForward>(feed_forward), input, stream));
    }
    plan.begin_head();
    return plan.finish();
}

}  // namespace sparkinfer
