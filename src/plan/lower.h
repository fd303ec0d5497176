// From layer descriptions to ops.
#pragma once

#include <functional>

#include "plan/plan_builder.h"

namespace sparkinfer {

struct LayerRange {
    uint32_t begin = 0, end = 0;
};

// What a plan leaves to others, through exchanges.
struct Division {
    std::vector<LayerRange> elsewhere = {};  // consecutive, and up to the last layer
    // By layer: the host computes its routed experts, or its dense feed-forward part.
    std::vector<bool> hosted = {};
    // With ranks, the model is one's share. An exchange then sums its inputs over the ranks, or
    // sets them side by side if its output is wider.
    uint32_t rank = 0, ranks = 0;
};

// The links of the exchanges that lower_layers and lower_hosted answer.
constexpr uint32_t layers_link(LayerRange range) {
    return 2 * range.begin;
}
constexpr uint32_t hosted_link(uint32_t layer) {
    return 2 * layer + 1;
}

// Every product that needs a packed input gets a quantise op of its own, and nothing is fused:
// run_passes follows. The plan is wide if `max_rows`, which one sequence may have, exceeds
// SI_RUN_ROWS. A narrow plan's caller may then raise it. `wide_f16` is the backend's trait.
Plan lower(const ModelDescription& model, uint32_t max_rows, bool wide_f16,
           const Division& division = {});
// These two answer the exchanges of a plan with such a division.
Plan lower_layers(const ModelDescription& model, LayerRange range, uint32_t max_rows, bool wide_f16,
                  const Division& division);
Plan lower_hosted(const ModelDescription& model, uint32_t layer, uint32_t max_rows);

// Adds ops between a head's product and its sampling, and returns the logits to sample.
using LogitsStep = std::function<int32_t(PlanBuilder&, int32_t logits)>;

// Completes a plan that has made the first layer's input in its own way.
Plan lower_rest(PlanBuilder opened, int32_t stream, const LogitsStep& last_step = {});

}  // namespace sparkinfer
