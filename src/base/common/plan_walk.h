// An op's values and weights. `Op` is si_op, const or not; absent operands are skipped.
#pragma once

#include "plan.h"

namespace sparkinfer {

template <class Op, class Visit>
void for_each_product(Op& op, const Visit& visit) {
    const auto each = [&](auto&... product) {
        ((product.weight != SI_NONE ? void(visit(product)) : void()), ...);
    };
    if (op.kind == SI_OP_MATMUL) {
        for (uint32_t i = 0; i < op.matmul.count; ++i) {
            each(op.matmul.projections[i].main, op.matmul.projections[i].up);
        }
    } else if (op.kind == SI_OP_EXPERT_UP) {
        each(op.expert_up.gate, op.expert_up.up);
    } else if (op.kind == SI_OP_EXPERT_DOWN) {
        each(op.expert_down.routed, op.expert_down.shared);
    }
}

template <class Op, class Visit>
void for_each_input(Op& op, const Visit& visit) {
    const auto each = [&](auto&... value) {
        ((value != SI_NONE ? void(visit(value)) : void()), ...);
    };
    for_each_product(op, [&](auto& product) { each(product.input); });
    switch (op.kind) {
        case SI_OP_EMBED: return;
        case SI_OP_NORM: return each(op.norm.input);
        case SI_OP_QUANTISE: return each(op.quantise.input);
        case SI_OP_MATMUL:
            for (uint32_t i = 0; i < op.matmul.count; ++i) each(op.matmul.projections[i].residual);
            return;
        case SI_OP_ROUTE: return each(op.route.logits);
        case SI_OP_EXPERT_UP: return each(op.expert_up.routes);
        case SI_OP_EXPERT_DOWN:
            return each(op.expert_down.routes, op.expert_down.shared_gate, op.expert_down.residual);
        case SI_OP_ATTENTION:
            return each(op.attention.query, op.attention.key, op.attention.value,
                        op.attention.gate);
        case SI_OP_DELTA_RULE:
            return each(op.delta_rule.mixed, op.delta_rule.gate, op.delta_rule.alpha,
                        op.delta_rule.beta);
        case SI_OP_SAMPLE: return each(op.sample.logits);
        case SI_OP_MIX:
            for (uint32_t i = 0; i < op.mix.count; ++i) each(op.mix.candidates[i]);
            return;
        case SI_OP_PREPARED_EXPERTS:
            return each(op.prepared_experts.route.logits, op.prepared_experts.input);
        case SI_OP_LATENT_ATTENTION:
            return each(op.latent_attention.query, op.latent_attention.latent,
                        op.latent_attention.gate);
        case SI_OP_CHANNEL_DELTA:
            return each(op.channel_delta.query, op.channel_delta.key, op.channel_delta.value,
                        op.channel_delta.gate, op.channel_delta.alpha, op.channel_delta.beta);
        case SI_OP_JOIN:
            for (uint32_t i = 0; i < op.join.count; ++i) each(op.join.parts[i].input);
            return;
        case SI_OP_CHAIN: return each(op.chain.logits);
        case SI_OP_EXCHANGE:
            for (uint32_t i = 0; i < op.exchange.input_count; ++i) each(op.exchange.inputs[i]);
            return;
    }
}

template <class Op, class Visit>
void for_each_output(Op& op, const Visit& visit) {
    const auto each = [&](auto&... value) {
        ((value != SI_NONE ? void(visit(value)) : void()), ...);
    };
    switch (op.kind) {
        case SI_OP_EMBED: return each(op.embed.output);
        case SI_OP_NORM: return each(op.norm.output, op.norm.packed);
        case SI_OP_QUANTISE: return each(op.quantise.output);
        case SI_OP_MATMUL:
            for (uint32_t i = 0; i < op.matmul.count; ++i) each(op.matmul.projections[i].output);
            return;
        case SI_OP_ROUTE: return each(op.route.output);
        case SI_OP_EXPERT_UP: return each(op.expert_up.output);
        case SI_OP_EXPERT_DOWN: return each(op.expert_down.output);
        case SI_OP_ATTENTION: return each(op.attention.output);
        case SI_OP_DELTA_RULE: return each(op.delta_rule.output);
        case SI_OP_SAMPLE: return;
        case SI_OP_MIX: return each(op.mix.output);
        case SI_OP_PREPARED_EXPERTS: return each(op.prepared_experts.output);
        case SI_OP_LATENT_ATTENTION: return each(op.latent_attention.output);
        case SI_OP_CHANNEL_DELTA: return each(op.channel_delta.output);
        case SI_OP_JOIN: return each(op.join.output);
        case SI_OP_CHAIN: return each(op.chain.link.input, op.chain.shifts, op.chain.output);
        case SI_OP_EXCHANGE:
            for (uint32_t i = 0; i < op.exchange.output_count; ++i) each(op.exchange.outputs[i]);
            return;
    }
}

template <class Op, class Visit>
void for_each_weight(Op& op, const Visit& visit) {
    const auto each = [&](auto&... weight) {
        ((weight != SI_NONE ? void(visit(weight)) : void()), ...);
    };
    const auto of_rule = [&](auto& rule) {
        each(rule.conv, rule.decay_rate, rule.decay_bias, rule.norm);
    };
    for_each_product(op, [&](auto& product) { each(product.weight, product.bias); });
    switch (op.kind) {
        case SI_OP_EMBED: return each(op.embed.weight);
        case SI_OP_NORM: return each(op.norm.weight);
        case SI_OP_QUANTISE: return each(op.quantise.divisors);
        case SI_OP_ROUTE: return each(op.route.bias);
        case SI_OP_ATTENTION:
            return each(op.attention.query_norm, op.attention.key_norm, op.attention.frequencies);
        case SI_OP_DELTA_RULE: return of_rule(op.delta_rule);
        case SI_OP_CHANNEL_DELTA: return of_rule(op.channel_delta);
        case SI_OP_MIX: return each(op.mix.scores);
        case SI_OP_PREPARED_EXPERTS:
            return each(op.prepared_experts.route.bias, op.prepared_experts.gate,
                        op.prepared_experts.up, op.prepared_experts.down);
        case SI_OP_LATENT_ATTENTION:
            return each(op.latent_attention.latent_norm, op.latent_attention.key_up,
                        op.latent_attention.value_up);
        case SI_OP_JOIN:
            for (uint32_t i = 0; i < op.join.count; ++i) each(op.join.parts[i].norm);
            return;
        case SI_OP_CHAIN:
            return each(op.chain.places, op.chain.table, op.chain.link.weight, op.chain.link.bias);
        case SI_OP_MATMUL:
        case SI_OP_EXPERT_UP:
        case SI_OP_EXPERT_DOWN:
        case SI_OP_SAMPLE:
        case SI_OP_EXCHANGE: return;
    }
}

}  // namespace sparkinfer
