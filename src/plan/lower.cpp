#include "plan/lower.h"

#include <utility>
#include <variant>

#include "backend.h"

namespace sparkinfer {
namespace {

// Which products the 8-bit prefill paths cover; docs/kernel-paths.md has the errors behind this.
constexpr uint32_t kInt8 = SI_PATH_PREFILL_INT8;
constexpr uint32_t kInt8OrFp8 = kInt8 | SI_PATH_PREFILL_FP8;

// Backends fuse by the order of ops within a layer, so that order is part of the contract.
class Lowering : PlanBuilder {
public:
    Lowering(PlanBuilder opened, bool prepares_experts)
        : PlanBuilder(std::move(opened)), model_(model()), prepares_experts_(prepares_experts) {}

    Plan run(int32_t stream, const LogitsStep& last_step) && {
        std::vector<int32_t> streams = {stream};
        for (const Layer& layer : model_.layers) {
            const auto depth = static_cast<size_t>(&layer - model_.layers.data());
            allow_paths(4 * depth < 3 * model_.layers.size() ? kInt8OrFp8 : kInt8);
            const int32_t input = norm(mix(stream, layer.mixer_scores), layer.mixer_norm);
            if (layer.opens_block) set_aside_.push_back(std::exchange(stream, SI_NONE));
            stream = add_part(layer.mixer, input, stream);
            stream = add_part(layer.feed_forward,
                              norm(mix(stream, layer.feed_forward_scores), layer.feed_forward_norm),
                              stream);
            streams.push_back(stream);
        }
        stream = mix(stream, model_.output_scores);
        if (model_.taps.output_state) set_tap(norm(stream, model_.output_norm));
        if (!model_.taps.layers.empty()) {
            std::vector<si_part> parts;
            for (const uint32_t layer : model_.taps.layers) {
                parts.push_back({streams.at(layer), 0, SI_NONE});
            }
            set_tap(join(parts, model_.width));
        }

        begin_head();
        const si_projection head = project({model_.head}, norm(stream, model_.output_norm));
        matmul("head", {head});
        const int32_t logits = last_step ? last_step(*this, head.output) : head.output;
        emit(SI_OP_SAMPLE, "sample").sample = {logits};
        return finish();
    }

private:
    // Returns the residual stream after the part. A `stream` of SI_NONE is zero.
    template <class Variant>
    int32_t add_part(const Variant& part, int32_t input, int32_t stream) {
        return std::visit([&](const auto& form) { return this->add(form, input, stream); }, part);
    }

    int32_t add(const Attention& layer, int32_t input, int32_t stream) {
        const si_projection query = project(layer.query, input);
        const si_projection key = project(layer.key, input);
        const si_projection value = project(layer.value, input);
        std::vector<si_projection> projections = {query, key, value};
        const int32_t gate = project_if_any(layer.gate, input, projections);
        matmul("attention_in", projections, {kInt8, kInt8, kInt8});

        const int32_t attended = attend(layer, query.output, key.output, value.output, gate);
        return add_to_stream("attention_out", layer.output, attended, stream);
    }

    int32_t add(const LatentAttention& layer, int32_t input, int32_t stream) {
        const bool factored = layer.query_norm != SI_NONE;
        si_projection query = project(factored ? layer.query_down : layer.query, input);
        const si_projection latent = project(layer.latent, input);
        std::vector<si_projection> projections = {query, latent};
        const int32_t gate = project_if_any(layer.gate, input, projections);
        matmul("latent_in", projections, std::vector(projections.size(), kInt8));
        if (factored) {
            query = project(layer.query, norm(query.output, layer.query_norm));
            matmul("latent_query", {query}, {kInt8});
        }

        const int32_t attended = new_value(model_.weights[layer.output.weight].columns);
        const uint32_t cache = emitted(SI_OP_LATENT_ATTENTION);
        emit(SI_OP_LATENT_ATTENTION, "latent_attention").latent_attention = {
            .query = query.output,
            .latent = latent.output,
            .gate = gate,
            .latent_norm = layer.latent_norm,
            .key_up = layer.key_up,
            .value_up = layer.value_up,
            .output = attended,
            .cache = cache,
            .heads = layer.heads,
            .epsilon = model_.epsilon};
        return add_to_stream("latent_out", layer.output, attended, stream);
    }

    int32_t add(const ChannelDelta& layer, int32_t input, int32_t stream) {
        const si_projection query = project(layer.query, input);
        const si_projection key = project(layer.key, input);
        const si_projection value = project(layer.value, input);
        const si_projection gate = project(layer.gate, input);
        matmul("delta_in", {query, key, value, gate}, {kInt8, kInt8, kInt8, kInt8});
        const si_projection reduced = project(layer.alpha_down, input);
        const si_projection beta = project(layer.beta, input);
        matmul("delta_gates", {reduced, beta});
        const si_projection alpha = project(layer.alpha_up, reduced.output);
        matmul("delta_decay", {alpha});

        const int32_t recalled = new_value(layer.heads * layer.head_size);
        const uint32_t state = emitted(SI_OP_CHANNEL_DELTA);
        emit(SI_OP_CHANNEL_DELTA, "channel_delta").channel_delta = {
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
            .epsilon = model_.epsilon};
        return add_to_stream("delta_out", layer.output, recalled, stream);
    }

    int32_t add(const DeltaRule& layer, int32_t input, int32_t stream) {
        const si_projection mixed = project(layer.mixed, input);
        const si_projection gate = project(layer.gate, input);
        const si_projection alpha = project(layer.alpha, input);
        const si_projection beta = project(layer.beta, input);
        matmul("delta_in", {mixed, gate, alpha, beta}, {kInt8, kInt8});

        const int32_t recalled = new_value(layer.value_heads * layer.head_size);
        const uint32_t state = emitted(SI_OP_DELTA_RULE);
        emit(SI_OP_DELTA_RULE, "delta_rule").delta_rule = {.mixed = mixed.output,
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
                                                           .epsilon = model_.epsilon};
        return add_to_stream("delta_out", layer.output, recalled, stream);
    }

    int32_t add(const DenseFeedForward& layer, int32_t input, int32_t stream) {
        const si_projection hidden = project_gated(layer, input);
        matmul("gate_up", {hidden}, {kInt8OrFp8}, layer.activation);
        return add_to_stream("down", layer.down, hidden.output, stream);
    }

    int32_t add(const RoutedFeedForward& layer, int32_t input, int32_t stream) {
        std::vector<si_projection> projections = {project(layer.router, input)};
        Routed routed = {.logits = projections.front().output, .input = input};
        routed.shared_gate = project_if_any(layer.shared_gate, input, projections);
        if (layer.latent) routed.input = project_if_any(layer.latent->down, input, projections);
        if (layer.shared) {
            routed.shared_hidden =
                projections.emplace_back(project_gated(*layer.shared, input)).output;
        }
        // Beside a latent space these are large products, and not otherwise.
        std::vector paths(layer.latent ? projections.size() : 1, kInt8);
        paths.front() = 0;
        matmul("router", projections, paths,
               layer.shared ? layer.shared->activation : si_activation{});
        if (!layer.latent) return add_experts(layer, routed, stream);

        int32_t sum = prepares_experts_
                          ? add_prepared_experts(layer, routed)
                          : add_experts(layer, {routed.logits, routed.input}, SI_NONE);
        if (layer.shared)
            stream = add_to_stream("shared_down", layer.shared->down, routed.shared_hidden, stream);
        if (layer.latent->norm != SI_NONE) sum = norm(sum, layer.latent->norm);
        return add_to_stream("latent_up", layer.latent->up, sum, stream);
    }

    // The values that experts read.
    struct Routed {
        int32_t logits, input;
        int32_t shared_hidden = SI_NONE, shared_gate = SI_NONE;
    };

    static si_route route(const RoutedFeedForward& layer, int32_t logits, int32_t output) {
        return {logits,     output, layer.normalise ? 1U : 0U, layer.scoring, layer.choice_bias,
                layer.scale};
    }

    int32_t add_experts(const RoutedFeedForward& layer, const Routed& routed, int32_t stream) {
        const int32_t routes = new_value(layer.experts_used, SI_VALUE_ROUTES);
        emit(SI_OP_ROUTE, "route").route = route(layer, routed.logits, routes);

        const si_product gate = product(layer.experts.gate, routed.input);
        const si_product up = product(layer.experts.up, routed.input);
        const int32_t hidden =
            new_value(model_.weights[gate.weight].rows, SI_VALUE_F32, layer.experts_used);
        emit(SI_OP_EXPERT_UP, "expert_up").expert_up = {routes, gate, up, hidden,
                                                        layer.experts.activation};

        const si_product down = product(layer.experts.down, hidden);
        const si_product shared = layer.shared && routed.shared_hidden != SI_NONE
                                      ? product(layer.shared->down, routed.shared_hidden)
                                      : kNoProduct;
        const int32_t output = new_value(model_.weights[down.weight].rows);
        emit(SI_OP_EXPERT_DOWN, "expert_down").expert_down = {
            routes, down, shared, routed.shared_gate, stream, output};
        return output;
    }

    int32_t add_prepared_experts(const RoutedFeedForward& layer, const Routed& routed) {
        const DenseFeedForward& experts = layer.experts;
        const int32_t output = new_value(width(routed.input));
        emit(SI_OP_PREPARED_EXPERTS, "prepared_experts").prepared_experts = {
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

    int32_t mix(int32_t stream, int32_t scores) {
        if (scores == SI_NONE) return stream;
        si_mix op{0, {}, scores, new_value(model_.width), model_.epsilon};
        for (const int32_t earlier : set_aside_) op.candidates[op.count++] = earlier;
        op.candidates[op.count++] = stream;
        emit(SI_OP_MIX, "mix").mix = op;
        return op.output;
    }

    int32_t add_to_stream(const char* name, const Linear& linear, int32_t input, int32_t stream) {
        si_projection projection = project(linear, input);
        projection.residual = stream;
        matmul(name, {projection}, {kInt8});
        return projection.output;
    }

    const ModelDescription& model_;
    bool prepares_experts_;
    std::vector<int32_t> set_aside_;  // the streams of earlier blocks, oldest first
};

}  // namespace

Plan lower(const ModelDescription& model, uint32_t max_rows, bool wide_f16, bool prepares_experts) {
    PlanBuilder plan(model, max_rows, wide_f16);
    const int32_t stream = plan.embed();
    return Lowering(std::move(plan), prepares_experts && max_rows <= SI_NARROW_ROWS)
        .run(stream, {});
}

Plan lower_rest(PlanBuilder opened, int32_t stream, const LogitsStep& last_step) {
    return Lowering(std::move(opened), false).run(stream, last_step);
}

}  // namespace sparkinfer
