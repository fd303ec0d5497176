// Small questions about plans and models that the executor and the backends both ask.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "common/plan_walk.h"
#include "device.h"
#include "platform/error.h"

namespace sparkinfer {

// The op that ends the plan's head, or null if the plan samples nothing.
inline const si_op* sample_op(const si_plan& plan) {
    const si_op* last = plan.op_count > plan.head_begin ? &plan.ops[plan.op_count - 1] : nullptr;
    return last != nullptr && last->kind == SI_OP_SAMPLE ? last : nullptr;
}

inline uint32_t vocabulary_of(const si_plan& plan) {
    const si_op* op = sample_op(plan);
    return op != nullptr ? plan.values[op->sample.logits].width : 0;
}

inline bool is_wide(const si_plan& plan) {
    return plan.is_wide != 0;
}

// Whether the op has the arithmetic and the kernels of many rows, as the trunk of a wide plan has.
inline bool is_wide(const si_plan& plan, const si_op& op) {
    return is_wide(plan) && &op < plan.ops + plan.head_begin;
}

// The most outputs that the plan's head takes at a time.
inline uint32_t head_rows(const si_plan& plan) {
    return is_wide(plan) ? std::min<uint32_t>(plan.max_rows, SI_RUN_ROWS) : plan.max_rows;
}

// The most rows that the op works on.
inline uint32_t most_rows(const si_plan& plan, const si_op& op) {
    return is_wide(plan, op) ? plan.max_rows : head_rows(plan);
}

inline bool is_recurrence(const si_op& op) {
    return op.kind == SI_OP_DELTA_RULE || op.kind == SI_OP_CHANNEL_DELTA ||
           op.kind == SI_OP_CONVOLUTION || op.kind == SI_OP_STATE_SPACE;
}

inline bool takes_feature(const si_traits& traits, std::string_view name) {
    return concat(' ', traits.features, ' ').find(concat(' ', name, ' ')) != std::string::npos;
}

// The values that a send op or a receive op copies.
inline std::span<const int32_t> copied_values(const si_op& op) {
    const si_exchange& both = op.exchange;
    return op.kind == SI_OP_SEND ? std::span(both.inputs, both.input_count)
                                 : std::span(both.outputs, both.output_count);
}

// The op's weights that stay on the host until it runs.
inline std::vector<uint32_t> streamed_weights(const si_model_desc& desc, const si_plan& plan,
                                              const si_op& op) {
    std::vector<uint32_t> weights;
    for_each<Use::kProduct>(op, [&](const si_product& product) {
        const si_weight& weight = desc.weights[product.weight];
        if (weight.role != SI_WEIGHT_STREAMED) return;
        if (!is_wide(plan, op)) {
            fail(SI_INVALID_ARGUMENT, weight.name, " is streamed, but not by a wide trunk");
        }
        if (std::ranges::count(weights, static_cast<uint32_t>(product.weight)) == 0)
            weights.push_back(product.weight);
    });
    return weights;
}

// What a backend that queues its work keeps of a plan's frame. Its arrays are gone.
struct LatestFrame : si_frame {
    LatestFrame() : si_frame{} {}
    explicit LatestFrame(const si_frame& frame) : si_frame(frame) {
        for (const si_run& run : std::span(runs, run_count))
            length = std::max(length, run.position + run.rows);
    }

    uint32_t length = 0;  // of the longest sequence, with its rows
};

inline uint32_t widest_rows(const si_model_desc& desc) {
    uint32_t rows = 0;
    for (uint32_t i = 0; i < desc.plan_count; ++i) {
        if (desc.plans[i].max_rows > rows) rows = desc.plans[i].max_rows;
    }
    return rows;
}

// The most rows that one sequence can have in a pass.
inline uint32_t longest_run(const si_model_desc& desc) {
    uint32_t rows = SI_RUN_ROWS;
    for (const si_plan& plan : std::span(desc.plans, desc.plan_count)) {
        if (is_wide(plan)) rows = std::max(rows, plan.max_rows);
    }
    return rows;
}

inline bool has_wide_routes(const si_model_desc& desc) {
    return std::any_of(desc.plans, desc.plans + desc.plan_count, [](const si_plan& plan) {
        const std::span ops(plan.ops, plan.op_count);
        return is_wide(plan) && std::ranges::count(ops, SI_OP_ROUTE, &si_op::kind) != 0;
    });
}

inline bool is_borrowed(const si_model_desc& desc, uint32_t weight) {
    return desc.companion.lenders != nullptr && desc.companion.lenders[weight] != SI_NONE;
}

}  // namespace sparkinfer
