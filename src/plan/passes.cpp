#include "plan/passes.h"

#include <set>

#include "plan/patterns.h"

namespace sparkinfer {
namespace {

struct Pass {
    bool (*pattern)(Rewrite&, si_op&);
    const char* fusion = nullptr;  // the name by which a backend takes it
    uint64_t path = 0;             // that switches it, if any
    const char* unmatched = "";    // why that path declines if the pattern is nowhere
    std::string (*objection)(const Rewrite&, const si_op&) = nullptr;
};

constexpr Pass kQuantisePasses[] = {
    {merge_quantise_ops, nullptr, kPathActivationMemo,
     "no activation is quantised for more than one weight"},
    {fold_quantise_into_norm},
    {fold_quantise_into_producer, nullptr, kPathEpilogueQ8,
     "the weights after gates, attention and the delta rule take rotated or float inputs"}};

constexpr Pass kFusions[] = {{fuse_prepared_experts, "prepared_experts", SI_PATH_MOE_PREPARED_A8W4,
                              "the model has no routed experts", prepared_experts_objection},
                             {mark_fixed_shape, "fixed_shape", SI_PATH_EXACT_SHAPE_GATEUP,
                              "the model has no quantised gate and up matrices of 17408 x 5120"},
                             {fuse_norm, "fused_norm"},
                             {fuse_route, "fused_route"},
                             {look_ahead, "look_ahead"}};  // last, since it counts ops

// Returns why it changed nothing, if so.
std::string run_pass(const Pass& pass, Plan& plan, const PassTarget& target) {
    if (pass.fusion != nullptr && !takes_feature(target.traits, pass.fusion)) {
        return "the backend has no kernels for it";
    }
    Rewrite rewrite(plan, target.weights);
    for (const si_op& op : plan.ops) {
        if (pass.objection == nullptr) break;
        if (std::string reason = pass.objection(rewrite, op); !reason.empty()) return reason;
    }
    bool has_matched = false;
    for (si_op& op : plan.ops) {
        if (pass.fusion == nullptr || rewrite.is_narrow(op))
            has_matched |= pass.pattern(rewrite, op);
    }
    rewrite.finish();
    return has_matched ? "" : pass.unmatched;
}

void run_table(std::span<const Pass> table, Plan& plan, const PassTarget& target,
               PathVerdicts& verdicts) {
    for (const Pass& pass : table) {
        if ((target.paths & pass.path) != pass.path) continue;
        const std::string reason = run_pass(pass, plan, target);
        if (pass.path == 0) continue;
        // Success in any plan says most, and an objection more than a pattern's absence.
        std::string& verdict = verdicts.try_emplace(pass.path, reason).first->second;
        if (reason.empty() || verdict == pass.unmatched) verdict = reason;
    }
}

}  // namespace

Rewrite::Rewrite(Plan& of_plan, std::span<const si_weight> its_weights)
    : plan(of_plan),
      weights(its_weights),
      writers_(plan.values.size()),
      readers_(plan.values.size()),
      is_removed_(plan.ops.size()) {
    for (si_op& op : plan.ops) {
        for_each<Use::kOutput>(op, [&](int32_t value) { writers_[value] = &op; });
        for_each<Use::kInput>(op, [&](int32_t value) {
            std::vector<si_op*>& known = readers_[value];
            if (known.empty() || known.back() != &op) known.push_back(&op);
        });
    }
}

bool Rewrite::is_read_beyond(int32_t value, const si_op& op) const {
    return value != SI_NONE &&
           (plan.values[value].exposed != 0 ||
            std::ranges::any_of(readers(value), [&](const si_op* each) { return each != &op; }));
}

void Rewrite::finish() {
    const auto first = is_removed_.begin();
    plan.head_begin -= static_cast<uint32_t>(std::count(first, first + plan.head_begin, true));
    size_t kept = 0;
    for (size_t i = 0; i < plan.ops.size(); ++i) {
        if (!is_removed_[i]) plan.ops[kept++] = plan.ops[i];
    }
    plan.ops.resize(kept);
}

void run_passes(Plan& plan, const PassTarget& target, PathVerdicts& verdicts) {
    run_table(kQuantisePasses, plan, target, verdicts);
    run_table(kFusions, plan, target, verdicts);
}

void run_fusions(Plan& plan, const PassTarget& target) {
    PathVerdicts ignored;
    run_table(kFusions, plan, target, ignored);
}

std::vector<uint32_t> drop_unused_weights(std::span<Plan> plans) {
    const auto for_each_use = [&](const auto& visit) {
        for (Plan& plan : plans) {
            for (si_op& op : plan.ops) for_each<Use::kWeight>(op, visit);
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

}  // namespace sparkinfer
