// The two parts of a layer as ops. Backends fuse by the order of ops within a layer, so that order
// is part of the contract. Each function returns the residual stream after its part, and takes a
// `stream` of SI_NONE as zero.
#pragma once

#include "device.h"
#include "plan/lower.h"

namespace sparkinfer {

// Which products the 8-bit prefill paths cover; docs/kernel-paths.md has the errors behind this.
constexpr uint32_t kInt8 = SI_PATH_PREFILL_INT8;
constexpr uint32_t kInt8OrFp8 = kInt8 | SI_PATH_PREFILL_FP8;

int32_t add_mixer(PlanBuilder& plan, const Layer& layer, const Division& division, int32_t input,
                  int32_t stream);
int32_t add_feed_forward(PlanBuilder& plan, const Layer& layer, const Division& division,
                         bool prepares_experts, int32_t input, int32_t stream);
// The side of it that stays with the device, around an exchange op with this link.
int32_t add_hosted_feed_forward(PlanBuilder& plan, const Layer& layer, uint32_t link, int32_t input,
                                int32_t stream);

inline int32_t add_to_stream(PlanBuilder& plan, const char* name, const Linear& linear,
                             int32_t input, int32_t stream) {
    si_projection projection = plan.project(linear, input);
    projection.residual = stream;
    plan.matmul(name, {projection}, {kInt8});
    return projection.output;
}

// Only the first rank adds the stream to its partial result.
inline int32_t own_stream(const Division& division, int32_t stream) {
    return division.rank == 0 ? stream : SI_NONE;
}

inline std::vector<int32_t> sum_over_ranks(PlanBuilder& plan, const Division& division,
                                           const std::vector<int32_t>& partials) {
    if (division.ranks == 0) return partials;
    std::vector<uint32_t> widths(partials.size());
    std::ranges::transform(partials, widths.begin(),
                           [&](int32_t value) { return plan.width(value); });
    return plan.exchange("rank_sum", 0, partials, widths);
}

}  // namespace sparkinfer
