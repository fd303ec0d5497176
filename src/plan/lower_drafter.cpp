#include "plan/lower_drafter.h"

#include <utility>

#include "plan/lower.h"

namespace sparkinfer {
namespace {

// What the drafter's layers make of the target's taps.
int32_t add_features(PlanBuilder& plan, const DrafterDescription& drafter) {
    const uint32_t width = drafter.model.width;
    int32_t input = plan.new_input(drafter.tap_width());
    std::vector<si_part> parts;
    if (drafter.kind == DrafterKind::kMtp) {
        parts.push_back({plan.embed(), 0, drafter.embedding_norm});
    }
    for (uint32_t i = 0; i < drafter.tap_norms.size(); ++i) {
        parts.push_back({input, i * width, drafter.tap_norms[i]});
    }
    if (!parts.empty()) input = plan.join(parts, width);
    const si_projection fused = plan.project(drafter.fusion, input);
    plan.matmul("fusion", {fused});
    return drafter.fusion_norm != SI_NONE ? plan.norm(fused.output, drafter.fusion_norm)
                                          : fused.output;
}

int32_t add_chain(PlanBuilder& plan, const DrafterDescription& drafter, int32_t logits) {
    si_chain chain = {.logits = logits,
                      .output = plan.new_value(drafter.model.vocabulary_size),
                      .lead = drafter.drafts_from_anchor ? 0U : 1U,
                      .places = drafter.places,
                      .table = drafter.chain_table,
                      .link = kNoProduct,
                      .shifts = SI_NONE};
    if (chain.table != SI_NONE) {
        const si_weight& link = drafter.model.weights[drafter.chain_link];
        chain.link = {drafter.chain_link, SI_NONE,
                      plan.new_value(link.columns, plan.input_kind(link.type))};
        chain.shifts = plan.new_value(link.rows);
    }
    plan.emit(SI_OP_CHAIN, "chain").chain = chain;
    return chain.output;
}

}  // namespace

Plan lower_draft(const DrafterDescription& drafter) {
    PlanBuilder plan(drafter.model, SI_RUN_ROWS, false);
    if (drafter.kind == DrafterKind::kMtp) {
        const int32_t stream = add_features(plan, drafter);
        return lower_rest(std::move(plan), stream);
    }
    const int32_t stream = plan.embed();
    return lower_rest(std::move(plan), stream, [&](PlanBuilder& head, int32_t logits) {
        return add_chain(head, drafter, logits);
    });
}

Plan lower_context(const DrafterDescription& drafter, uint32_t max_rows, bool wide_f16) {
    PlanBuilder plan(drafter.model, max_rows, wide_f16);
    const int32_t features = add_features(plan, drafter);
    for (const Layer& layer : drafter.model.layers) {
        const auto& attention = std::get<Attention>(layer.front().body);
        const int32_t input =
            drafter.layers_norm_context ? plan.norm(features, layer.front().norm) : features;
        const si_projection key = plan.project(attention.key, input);
        const si_projection value = plan.project(attention.value, input);
        plan.matmul("context_in", {key, value});
        plan.attend(attention, SI_NONE, key.output, value.output, SI_NONE);
    }
    plan.begin_head();
    return plan.finish();
}

}  // namespace sparkinfer
