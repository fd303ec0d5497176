// What a plan sends to or takes from the host in the middle of a pass: the values of exchange ops,
// and streamed weights.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "common/plan_facts.h"
#include "common/plan_walk.h"

namespace sparkinfer {

inline std::span<const int32_t> inputs_of(const si_exchange& op) {
    return {op.inputs, op.input_count};
}

inline std::span<const int32_t> outputs_of(const si_exchange& op) {
    return {op.outputs, op.output_count};
}

// The op that follows the last writer of the exchange's inputs, and is not before `begin`. From
// there to the exchange, the device can work beside the peer.
inline uint32_t earliest_send(const si_plan& plan, uint32_t begin, uint32_t exchange) {
    const auto inputs = inputs_of(plan.ops[exchange].exchange);
    for (uint32_t place = exchange; place > begin; --place) {
        bool writes = false;
        for_each_output(plan.ops[place - 1],
                        [&](int32_t value) { writes |= std::ranges::count(inputs, value) != 0; });
        if (writes) return place;
    }
    return begin;
}

// Host memory for the largest of a plan's exchanges.
struct MailboxPlan {
    uint64_t input_bytes = 0, output_bytes = 0;
};

inline MailboxPlan plan_mailbox(const si_plan& plan) {
    MailboxPlan mailbox;
    for (uint32_t i = 0; i < plan.op_count; ++i) {
        if (plan.ops[i].kind != SI_OP_EXCHANGE) continue;
        const uint64_t column_bytes =
            sizeof(float) * (i < plan.head_begin ? plan.max_rows : SI_NARROW_ROWS);
        uint64_t inputs = 0, outputs = 0;
        for_each_input(plan.ops[i], [&](int32_t value) { inputs += plan.values[value].width; });
        for_each_output(plan.ops[i], [&](int32_t value) { outputs += plan.values[value].width; });
        mailbox.input_bytes = std::max(mailbox.input_bytes, inputs * column_bytes);
        mailbox.output_bytes = std::max(mailbox.output_bytes, outputs * column_bytes);
    }
    return mailbox;
}

inline std::vector<uint32_t> streamed_weights(const si_model_desc& desc, const si_plan& plan,
                                              const si_op& op) {
    std::vector<uint32_t> weights;
    for_each_product(op, [&](const si_product& product) {
        const si_weight& weight = desc.weights[product.weight];
        if (weight.role != SI_WEIGHT_STREAMED) return;
        if (!is_wide(plan) || &op >= plan.ops + plan.head_begin) {
            fail(SI_INVALID_ARGUMENT, weight.name, " is streamed, but not by a wide trunk");
        }
        weights.push_back(product.weight);
    });
    return weights;
}

}  // namespace sparkinfer
