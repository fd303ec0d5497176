#include "plan/passes.h"

#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "common/plan_walk.h"

namespace sparkinfer {
namespace {

// Removes the quantise ops that `absorb` takes. It sees them in order, and may edit their
// writers.
template <class Absorb>
uint32_t remove_quantise_ops(Plan& plan, const Absorb& absorb) {
    std::vector<bool> absorbed;
    for (const si_op& op : plan.ops) {
        absorbed.push_back(op.kind == SI_OP_QUANTISE && absorb(op.quantise));
    }
    std::vector<si_op> kept;
    for (size_t i = 0; i < plan.ops.size(); ++i) {
        if (!absorbed[i]) kept.push_back(plan.ops[i]);
    }
    plan.ops = std::move(kept);
    const auto head = absorbed.begin() + plan.head_begin;
    plan.head_begin -= static_cast<uint32_t>(std::count(absorbed.begin(), head, true));
    return static_cast<uint32_t>(std::count(absorbed.begin(), absorbed.end(), true));
}

struct Use {
    si_op* writer = nullptr;
    uint32_t readers = 0;  // being exposed counts as one
    uint32_t quantisers = 0;
};

std::vector<Use> find_uses(Plan& plan) {
    std::vector<Use> uses;
    for (const si_value& value : plan.values) uses.push_back({.readers = value.exposed ? 1U : 0U});
    for (si_op& op : plan.ops) {
        for_each_output(op, [&](int32_t value) { uses[value].writer = &op; });
        for_each_input(op, [&](int32_t value) { ++uses[value].readers; });
        if (op.kind == SI_OP_QUANTISE) ++uses[op.quantise.input].quantisers;
    }
    return uses;
}

// The operand through which `op` writes `value`, if that may be a packed value; otherwise null.
int32_t* packable_output(si_op& op, int32_t value) {
    switch (op.kind) {
        case SI_OP_EXPERT_UP: return &op.expert_up.output;
        case SI_OP_ATTENTION: return &op.attention.output;
        case SI_OP_DELTA_RULE: return &op.delta_rule.output;
        case SI_OP_LATENT_ATTENTION: return &op.latent_attention.output;
        case SI_OP_CHANNEL_DELTA: return &op.channel_delta.output;
        case SI_OP_JOIN: return &op.join.output;
        case SI_OP_MATMUL:
            for (uint32_t i = 0; i < op.matmul.count; ++i) {
                si_projection& projection = op.matmul.projections[i];
                if (projection.output == value && projection.up.weight != SI_NONE) {
                    return &projection.output;
                }
            }
            return nullptr;
        default: return nullptr;
    }
}

}  // namespace

uint32_t merge_quantise_ops(Plan& plan) {
    // A value has one writer, so its index also fixes its layer and the routing of its slots.
    using Key = std::tuple<int32_t, si_value_kind, uint32_t, int32_t>;
    std::map<Key, int32_t> memo;
    std::vector<int32_t> replacement(plan.values.size());
    std::iota(replacement.begin(), replacement.end(), 0);

    const uint32_t removed = remove_quantise_ops(plan, [&](const si_quantise& quantise) {
        const Key key{quantise.input, plan.values[quantise.output].kind, quantise.rotates,
                      quantise.divisors};
        const auto [entry, is_first] = memo.emplace(key, quantise.output);
        replacement[quantise.output] = entry->second;
        return !is_first;
    });
    for (si_op& op : plan.ops) {
        for_each_input(op, [&](int32_t& value) { value = replacement[value]; });
    }
    return removed;
}

uint32_t fold_quantise_into_norms(Plan& plan) {
    const std::vector<Use> uses = find_uses(plan);
    return remove_quantise_ops(plan, [&](const si_quantise& quantise) {
        const Use& use = uses[quantise.input];
        if (use.writer == nullptr || use.writer->kind != SI_OP_NORM) return false;
        si_norm& norm = use.writer->norm;
        if (quantise.rotates != 0 || use.quantisers != 1 || norm.packed != SI_NONE) return false;
        norm.packed = quantise.output;
        if (use.readers == 1) norm.output = SI_NONE;
        return true;
    });
}

uint32_t fold_quantise_into_producers(Plan& plan) {
    const std::vector<Use> uses = find_uses(plan);
    return remove_quantise_ops(plan, [&](const si_quantise& quantise) {
        const Use& use = uses[quantise.input];
        if (quantise.rotates != 0 || use.writer == nullptr || use.readers != 1) return false;
        int32_t* output = packable_output(*use.writer, quantise.input);
        if (output == nullptr) return false;
        *output = quantise.output;
        return true;
    });
}

std::vector<uint32_t> drop_unused_weights(std::span<Plan> plans) {
    const auto for_each_use = [&](const auto& visit) {
        for (Plan& plan : plans) {
            for (si_op& op : plan.ops) for_each_weight(op, visit);
        }
    };
    std::set<uint32_t> used;
    for_each_use([&](int32_t weight) { used.insert(weight); });
    std::vector<uint32_t> kept(used.begin(), used.end());
    for_each_use([&](int32_t& weight) {
        weight = static_cast<int32_t>(
            std::ranges::lower_bound(kept, static_cast<uint32_t>(weight)) - kept.begin());
    });
    return kept;
}

PassEffects run_passes(Plan& plan, const PassOptions& options) {
    PassEffects effects;
    if (options.activation_memo) effects.activation_memo = merge_quantise_ops(plan);
    fold_quantise_into_norms(plan);
    if (options.epilogue_q8) effects.epilogue_q8 = fold_quantise_into_producers(plan);
    assign_buffers(plan);
    return effects;
}

}  // namespace sparkinfer
