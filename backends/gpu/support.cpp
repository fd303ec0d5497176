// One predicate per kernel family. Each gives the reason why it declines an op, or null.
#include <span>

#include "common/plan_walk.h"
#include "gpu/schedule.h"
#include "platform/error.h"

namespace sparkinfer::gpu {
namespace {

si_value_kind input_kind(si_type type, bool wide) {
    if (type == SI_TYPE_F32) return SI_VALUE_F32;
    if (wide) return SI_VALUE_F16;
    return is_quantised(type) ? SI_VALUE_Q8 : SI_VALUE_F32;
}

const char* products_decline(const si_model_desc& desc, const si_plan& plan, const si_op& op,
                             bool wide) {
    const char* reason = nullptr;
    for_each<Use::kProduct>(op, [&](const si_product& product) {
        const si_weight& weight = desc.weights[product.weight];
        if (weight.columns % kBlock != 0) reason = "a matrix's width is not a multiple of 32";
        if (plan.values[product.input].kind != input_kind(weight.type, wide)) {
            reason = "an input is not of the kind that its matrix takes";
        }
    });
    const auto check_gated = [&](int32_t output) {
        if (plan.values[output].width % kBlock != 0) {
            reason = "a gated output's width is not a multiple of 32";
        }
    };
    if (op.kind == SI_OP_EXPERT_DOWN && plan.values[op.expert_down.output].width % 4 != 0) {
        reason = "its width is not a multiple of 4";
    }
    if (op.kind == SI_OP_EXPERT_UP) check_gated(op.expert_up.output);
    for (uint32_t i = 0; op.kind == SI_OP_MATMUL && i < op.matmul.count; ++i) {
        if (op.matmul.projections[i].up.weight != SI_NONE) {
            check_gated(op.matmul.projections[i].output);
        }
    }
    return reason;
}

const char* by_block_declines(const si_value& value) {
    return value.width % kBlock == 0 ? nullptr : "its width is not a multiple of 32";
}

const char* quantise_declines(const si_value& input, const si_quantise& quantise) {
    if (quantise.rotates != 0 && input.width % kTileColumns != 0) {
        return "it rotates a width that is not a multiple of 256";
    }
    return by_block_declines(input);
}

const char* norm_declines(const si_plan& plan, const si_norm& norm, bool wide) {
    if (wide && norm.packed != SI_NONE && plan.values[norm.packed].kind == SI_VALUE_Q8) {
        return "its output is Q8 in a wide plan";
    }
    return by_block_declines(plan.values[norm.input]);
}

const char* route_declines(const si_plan& plan, const si_route& route, uint32_t slots) {
    if (plan.values[route.logits].width > kMaxExperts) return "it has more than 1,024 experts";
    return slots <= kMaxSlots ? nullptr : "it picks more than 16 experts";
}

const char* experts_decline(const si_model_desc& desc, const si_plan& plan, const si_op& op,
                            const si_fused_route& fused) {
    const char* reason = products_decline(desc, plan, op, is_wide(plan, op));
    if (reason != nullptr || fused.is_present == 0) return reason;
    return route_declines(plan, fused.route, plan.values[fused.route.output].width);
}

const char* prepared_experts_decline(const si_model_desc& desc, const si_plan& plan,
                                     const si_prepared_experts& experts, bool wide) {
    if (wide) return "it is in a wide plan";
    for (const int32_t weight : {experts.gate, experts.up, experts.down}) {
        if (desc.weights[weight].type != SI_TYPE_MXFP4) return "its weights are not MXFP4";
    }
    if (desc.weights[experts.gate].columns % kTileColumns != 0 ||
        desc.weights[experts.down].columns % 128 != 0) {
        return "its input's width is not a multiple of 256, or its experts' of 128";
    }
    return route_declines(plan, experts.route, experts.slots);
}

const char* large_heads_decline(const si_attention& attention) {
    const bool is_plain = attention.query != SI_NONE && attention.gate == SI_NONE &&
                          attention.sinks == SI_NONE &&
                          (attention.gated | attention.window | attention.sees_block) == 0;
    if (!is_plain) return "its heads of 512 have a gate, a window or sinks, or belong to a drafter";
    const bool fits =
        attention.rope_pairing == SI_ROPE_NEOX && attention.rope_size == kLargeHeadSize;
    return fits ? nullptr : "its RoPE does not pair the two halves of its heads of 512";
}

const char* attention_declines(const si_attention& attention, bool wide) {
    if (attention.head_size == kLargeHeadSize) return large_heads_decline(attention);
    if (wide && attention.sees_block != 0) return "it sees its whole block in a wide plan";
    if (attention.rope_size == 0 ||
        attention.rope_size % (attention.rope_pairing == SI_ROPE_NEOX ? 16 : 8) != 0) {
        return "its RoPE does not cover whole runs of 8 dimensions";
    }
    const bool fits = attention.head_size % kBlock == 0 && attention.head_size <= kMaxHeadSize;
    return fits ? nullptr : "its head size is not a multiple of 32 up to 256, or 512";
}

const char* delta_rule_declines(const si_value& output, uint32_t head_size, bool wide) {
    if (wide && output.kind == SI_VALUE_Q8) return "its output is Q8 in a wide plan";
    return head_size == kDeltaSize ? nullptr : "its head size is not 128";
}

const char* latent_attention_declines(const si_model_desc& desc, const si_plan& plan,
                                      const si_latent_attention& attention) {
    const si_weight &key_up = desc.weights[attention.key_up],
                    &value_up = desc.weights[attention.value_up];
    if (key_up.type == SI_TYPE_MQ4V2 || value_up.type == SI_TYPE_MQ4V2)
        return "its heads' matrices are rotated";
    const bool fits = key_up.rows == kLatentSize &&
                      plan.values[attention.latent].width == kEntrySize &&
                      key_up.columns % (2 * kBlock) == 0 && key_up.columns <= kLatentSize &&
                      value_up.rows % kHeadProductOutputs == 0;
    return fits ? nullptr
                : "it does not have a latent of 512, a shared key of 64, and heads whose keys 64 "
                  "divides and whose values 128 does";
}

const char* state_space_declines(const si_state_space& space) {
    const bool fits = space.head_size % 4 == 0 && space.state_size % kBlock == 0 &&
                      std::max(space.head_size, space.state_size) <= kMostSpaceSize;
    return fits ? nullptr
                : "its heads are not a multiple of 4, or its state of 32, up to 128 for both";
}

// The delta rules find their state by counting heads from its start.
void require_one_form_of_state(const si_model_desc& desc) {
    bool has_plain = false;
    for (const StatePart& part : state_shape(desc.plans[0], desc.kv_type)) {
        if (has_plain && part.is_recurrence() && !part.is_plain())
            fail(SI_UNSUPPORTED, "no GPU kernel takes a delta rule after another recurrence");
        has_plain |= part.is_plain();
    }
}

const char* join_declines(const si_plan& plan, const si_join& join) {
    const bool fits = plan.values[join.output].width % (join.count * kBlock) == 0;
    return fits ? nullptr : "its parts' width is not a multiple of 32";
}

const char* chain_declines(const si_model_desc& desc, const si_plan& plan, const si_chain& chain) {
    if (chain.table == SI_NONE) return nullptr;
    const si_value& input = plan.values[chain.link.input];
    if (input.kind != input_kind(desc.weights[chain.link.weight].type, false)) {
        return "its link is not of the kind that its matrix takes";
    }
    return input.width % kBlock == 0 ? nullptr : "its rank is not a multiple of 32";
}

const char* sample_declines(const si_value& logits) {
    return logits.width < 1U << 20 ? nullptr : "its vocabulary has 2^20 tokens or more";
}

const char* declines(const si_model_desc& desc, const si_plan& plan, const si_op& op, bool wide) {
    switch (op.kind) {
        case SI_OP_EMBED: return by_block_declines(plan.values[op.embed.output]);
        case SI_OP_NORM: return norm_declines(plan, op.norm, wide);
        case SI_OP_QUANTISE: return quantise_declines(plan.values[op.quantise.input], op.quantise);
        case SI_OP_MATMUL: return products_decline(desc, plan, op, wide);
        case SI_OP_EXPERT_UP: return experts_decline(desc, plan, op, op.expert_up.fused);
        case SI_OP_EXPERT_DOWN: return experts_decline(desc, plan, op, op.expert_down.fused);
        case SI_OP_ROUTE: return route_declines(plan, op.route, plan.values[op.route.output].width);
        case SI_OP_PREPARED_EXPERTS:
            return prepared_experts_decline(desc, plan, op.prepared_experts, wide);
        case SI_OP_ATTENTION: return attention_declines(op.attention, wide);
        case SI_OP_DELTA_RULE:
            return delta_rule_declines(plan.values[op.delta_rule.output], op.delta_rule.head_size,
                                       wide);
        case SI_OP_CHANNEL_DELTA:
            return delta_rule_declines(plan.values[op.channel_delta.output],
                                       op.channel_delta.head_size, wide);
        case SI_OP_LATENT_ATTENTION:
            return latent_attention_declines(desc, plan, op.latent_attention);
        case SI_OP_MIX: return by_block_declines(plan.values[op.mix.output]);
        case SI_OP_JOIN: return join_declines(plan, op.join);
        case SI_OP_CHAIN: return chain_declines(desc, plan, op.chain);
        case SI_OP_SAMPLE: return sample_declines(plan.values[op.sample.logits]);
        case SI_OP_GROUP_NORM:
            return op.group_norm.size % kBlock == 0 ? nullptr
                                                    : "its groups are not a multiple of 32";
        case SI_OP_POSITION:
            return op.position.head_size % 2 == 0 ? nullptr : "its head size is not even";
        case SI_OP_CONVOLUTION: return by_block_declines(plan.values[op.convolution.input]);
        case SI_OP_STATE_SPACE: return state_space_declines(op.state_space);
        case SI_OP_ROW:
        case SI_OP_SEND:
        case SI_OP_RECEIVE: return nullptr;
    }
    return "its kind is unknown";
}

}  // namespace

void require_kernels(const si_model_desc& desc) {
    require_one_form_of_state(desc);
    for (const si_plan& plan : std::span(desc.plans, desc.plan_count)) {
        int32_t latest_routes = SI_NONE;
        for (const si_op& op : std::span(plan.ops, plan.op_count)) {
            const char* reason = declines(desc, plan, op, is_wide(plan, op));
            if (op.kind == SI_OP_ROUTE) latest_routes = op.route.output;
            // A wide pass keeps one tile map.
            for_each<Use::kInput>(op, [&](int32_t value) {
                if (is_wide(plan, op) && plan.values[value].kind == SI_VALUE_ROUTES &&
                    value != latest_routes) {
                    reason = "it reads an earlier routing";
                }
            });
            if (reason != nullptr)
                fail(SI_UNSUPPORTED, "no GPU kernel takes the op '", op.name, "': ", reason);
        }
    }
}

}  // namespace sparkinfer::gpu
