// Each op's operands, settings and features, declared once.
//
// The passes, the placing of values, a model's fingerprint and the check of what a backend takes
// all read this declaration. A *feature* is an optional part of an op, which is off at zero. A
// backend gets only the features that its traits name, so it cannot ignore a new one in silence.
// The names of settings and features are part of the fingerprint of saved chats, and must not
// change.
#pragma once

#include <span>
#include <string_view>

#include "plan.h"

namespace sparkinfer {

enum class Use : uint8_t { kInput, kOutput, kWeight, kProduct, kSetting, kFeature };

// Calls `visit` for an op's declarations of one use, and skips those that are absent or zero.
template <Use kUse, class Visit>
class OpDeclaration {
public:
    explicit OpDeclaration(const Visit& visit) : visit_(visit) {}

    // `Op` is si_op, const or not.
    template <class Op>
    void of(Op& op) const {
        switch (op.kind) {
            case SI_OP_EMBED: return weights(op.embed.weight), writes(op.embed.output);
            case SI_OP_NORM: return norm(op.norm);
            case SI_OP_QUANTISE: return quantise(op.quantise);
            case SI_OP_MATMUL: return matmul(op.matmul);
            case SI_OP_ROUTE: return route(op.route), writes(op.route.output);
            case SI_OP_EXPERT_UP: return expert_up(op.expert_up);
            case SI_OP_EXPERT_DOWN: return expert_down(op.expert_down);
            case SI_OP_ATTENTION: return attention(op.attention);
            case SI_OP_DELTA_RULE: return delta_rule(op.delta_rule);
            case SI_OP_SAMPLE: return reads(op.sample.logits);
            case SI_OP_MIX: return mix(op.mix);
            case SI_OP_PREPARED_EXPERTS: return prepared_experts(op.prepared_experts);
            case SI_OP_LATENT_ATTENTION: return latent_attention(op.latent_attention);
            case SI_OP_CHANNEL_DELTA: return channel_delta(op.channel_delta);
            case SI_OP_JOIN: return join(op.join);
            case SI_OP_CHAIN: return chain(op.chain);
            case SI_OP_ROW: return row(op.row);
            case SI_OP_GROUP_NORM: return group_norm(op.group_norm);
            case SI_OP_POSITION: return position(op.position);
            case SI_OP_CONVOLUTION: return convolution(op.convolution);
            case SI_OP_STATE_SPACE: return state_space(op.state_space);
            case SI_OP_SEND:
            case SI_OP_RECEIVE: return exchange(op.exchange, op.kind == SI_OP_RECEIVE);
        }
    }

private:
    template <Use kOwn>
    void operands(auto&... index) const {
        if constexpr (kOwn == kUse) ((index != SI_NONE ? void(visit_(index)) : void()), ...);
    }
    void reads(auto&... value) const { operands<Use::kInput>(value...); }
    void writes(auto&... value) const { operands<Use::kOutput>(value...); }
    void weights(auto&... weight) const { operands<Use::kWeight>(weight...); }

    void setting([[maybe_unused]] std::string_view name, [[maybe_unused]] double value) const {
        if constexpr (kUse == Use::kSetting) value != 0 ? void(visit_(name, value)) : void();
    }
    void feature(std::string_view name, auto value) const {
        setting(name, static_cast<double>(value));
        if constexpr (kUse == Use::kFeature)
            value != decltype(value){} ? void(visit_(name)) : void();
    }

    void product(auto& each) const {
        if (each.weight == SI_NONE) return;
        if constexpr (kUse == Use::kProduct) visit_(each);
        reads(each.input);
        weights(each.weight, each.bias);
    }

    void activation(const si_activation& limits) const {
        feature("gate_limit", limits.gate_limit);
        feature("up_limit", limits.up_limit);
        feature("gating", limits.gating);
    }

    void norm(auto& op) const {
        reads(op.input);
        weights(op.weight);
        writes(op.output, op.packed);
        setting("epsilon", op.epsilon);
    }

    void group_norm(auto& op) const {
        reads(op.input, op.gate);
        weights(op.weight);
        writes(op.output);
        setting("group_size", op.size);
        setting("group_epsilon", op.epsilon);
    }

    void position(auto& op) const {
        reads(op.input);
        weights(op.frequencies);
        writes(op.output);
        setting("rope_size", op.rope_size);
        setting("period", op.period);
        setting("growth", op.growth);
    }

    void quantise(auto& op) const {
        reads(op.input);
        weights(op.divisors);
        writes(op.output);
        feature("rotation", op.rotates);
    }

    void row(auto& op) const {
        reads(op.input, op.factor, op.addend);
        writes(op.output);
        setting("scale", op.scale == 1 ? 0 : op.scale);
        feature("soft_cap", op.function == SI_FUNCTION_SOFT_CAP ? op.limit : 0);
        feature("gelu", op.function == SI_FUNCTION_GELU);
    }

    void matmul(auto& op) const {
        if (op.fused.is_present != 0) norm(op.fused.norm);
        for (auto& projection : std::span(op.projections, op.count)) {
            product(projection.main);
            product(projection.up);
            reads(projection.residual);
            writes(projection.output);
        }
        activation(op.activation);
        feature("fused_norm", op.fused.is_present);
        feature("fixed_shape", op.has_fixed_shape);
    }

    void route(auto& op) const {
        reads(op.logits);
        weights(op.bias, op.factors);
        setting("normalise", op.normalise);
        setting("route_scale", op.scale);
        feature("sigmoid_scoring", op.scoring == SI_SCORING_SIGMOID);
        feature("route_factors", op.factors != SI_NONE);
    }

    void routes(auto& op) const {
        reads(op.routes);
        feature("fused_route", op.fused.is_present);
        if (op.fused.is_present != 0) route(op.fused.route);
        if (op.fused.is_first != 0) writes(op.fused.route.output);
    }

    void expert_up(auto& op) const {
        routes(op);
        product(op.gate);
        product(op.up);
        writes(op.output);
        feature("expert_gate_limit", op.activation.gate_limit);
        feature("expert_up_limit", op.activation.up_limit);
        feature("gating", op.activation.gating);
        feature("expert_bias", op.gate.bias != SI_NONE || op.up.bias != SI_NONE);
        feature("look_ahead", op.ops_to_next_matmul);
    }

    void expert_down(auto& op) const {
        routes(op);
        product(op.routed);
        product(op.shared);
        reads(op.shared_gate, op.residual);
        writes(op.output);
        feature("expert_bias", op.routed.bias != SI_NONE);
    }

    void prepared_experts(auto& op) const {
        route(op.route);
        reads(op.input);
        weights(op.gate, op.up, op.down);
        writes(op.output);
        activation(op.activation);
        feature("prepared_experts", op.slots);
    }

    void attention(auto& op) const {
        reads(op.query, op.key, op.value, op.gate);
        weights(op.query_norm, op.key_norm, op.frequencies, op.sinks);
        writes(op.output);
        setting("heads", op.heads);
        setting("kv_heads", op.kv_heads);
        setting("head_size", op.head_size);
        setting("rope_neox", op.rope_pairing == SI_ROPE_NEOX);
        setting("rope_size", op.rope_size);
        setting("rope_scale", op.rope_scale);
        feature("sigmoid_gate", op.gated);
        feature("softplus_gate", op.gate != SI_NONE);
        feature("window", op.window);
        feature("sees_block", op.sees_block);
        feature("sinks", op.sinks != SI_NONE);
    }

    void latent_attention(auto& op) const {
        reads(op.query, op.latent, op.gate);
        weights(op.latent_norm, op.key_up, op.value_up);
        writes(op.output);
        setting("heads", op.heads);
    }

    void recurrence(auto& op) const {
        reads(op.gate, op.alpha, op.beta);
        weights(op.conv, op.decay_rate, op.decay_bias, op.norm);
        writes(op.output);
        setting("head_size", op.head_size);
    }

    void delta_rule(auto& op) const {
        reads(op.mixed);
        recurrence(op);
        setting("key_heads", op.key_heads);
        setting("value_heads", op.value_heads);
    }

    void channel_delta(auto& op) const {
        reads(op.query, op.key, op.value);
        recurrence(op);
        setting("heads", op.heads);
        feature("decay_floor", op.decay_floor);
    }

    void convolution(auto& op) const {
        reads(op.input, op.before, op.after);
        weights(op.taps, op.bias);
        writes(op.output);
        setting("activates", op.activates);
    }

    void state_space(auto& op) const {
        reads(op.mixed, op.time);
        weights(op.decay_rate, op.time_bias, op.skip);
        writes(op.output);
        setting("groups", op.groups);
        setting("head_size", op.head_size);
    }

    void mix(auto& op) const {
        for (auto& candidate : std::span(op.candidates, op.count)) reads(candidate);
        weights(op.scores);
        writes(op.output);
        setting("candidates", op.count);
    }

    void join(auto& op) const {
        for (auto& part : std::span(op.parts, op.count)) reads(part.input), weights(part.norm);
        writes(op.output);
    }

    void chain(auto& op) const {
        reads(op.logits);
        weights(op.places, op.table, op.link.weight, op.link.bias);
        writes(op.link.input, op.shifts, op.output);
    }

    // A peer that works on the device reads the inputs as late as the receive op.
    void exchange(auto& op, bool receives) const {
        for (auto& value : std::span(op.inputs, op.input_count)) reads(value);
        for (auto& value : std::span(op.outputs, receives ? op.output_count : 0)) writes(value);
    }

    const Visit& visit_;
};

// Operands are visited as references to their indices, products as si_product, settings (features
// among them) by name and value, and features by name.
template <Use kUse, class Op, class Visit>
void for_each(Op& op, const Visit& visit) {
    OpDeclaration<kUse, Visit>(visit).of(op);
}

}  // namespace sparkinfer
