// The bodies of blocks as ops. Each function returns its body's result plus `stream`, which may be
// SI_NONE.
#pragma once

#include "device.h"
#include "plan/lower.h"

namespace sparkinfer {

// Which products the 8-bit prefill paths cover; docs/kernel-paths.md has the errors behind this.
constexpr uint32_t kInt8 = SI_PATH_PREFILL_INT8;
constexpr uint32_t kInt8OrFp8 = kInt8 | SI_PATH_PREFILL_FP8;

// The values that a block's body may read.
struct BlockInputs {
    int32_t normed;  // the stream after the block's norm
    int32_t raw = SI_NONE, layer_inputs = SI_NONE;
};

// A mixer's ops up to its output product, which is left to add_body.
struct Mixed {
    const char* name;
    int32_t value;
};
Mixed add_mixer(PlanBuilder& plan, const Attention& layer, int32_t input);
Mixed add_mixer(PlanBuilder& plan, const LatentAttention& layer, int32_t input);
Mixed add_mixer(PlanBuilder& plan, const DeltaRule& layer, int32_t input);
Mixed add_mixer(PlanBuilder& plan, const ChannelDelta& layer, int32_t input);
Mixed add_mixer(PlanBuilder& plan, const ShortConvolution& layer, int32_t input);
Mixed add_mixer(PlanBuilder& plan, const StateSpace& layer, int32_t input);

int32_t add_body(PlanBuilder& plan, const DenseFeedForward& layer, const Division& division,
                 const BlockInputs& inputs, int32_t stream);
int32_t add_body(PlanBuilder& plan, const RoutedFeedForward& layer, const Division& division,
                 const BlockInputs& inputs, int32_t stream);
// Every rank computes all of it.
int32_t add_body(PlanBuilder& plan, const LayerInput& layer, const Division& division,
                 const BlockInputs& inputs, int32_t stream);
// The side of a feed-forward body that stays with the device, around an exchange with this link.
int32_t add_hosted_body(PlanBuilder& plan, const Block& block, uint32_t link,
                        const BlockInputs& inputs, int32_t stream);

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
    return plan.receive(plan.send("rank_sum", 0, partials, widths));
}

template <class Mixer>
int32_t add_body(PlanBuilder& plan, const Mixer& layer, const Division& division,
                 const BlockInputs& inputs, int32_t stream) {
    const auto [name, value] = add_mixer(plan, layer, inputs.normed);
    const int32_t own =
        add_to_stream(plan, name, layer.output, value, own_stream(division, stream));
    return sum_over_ranks(plan, division, {own})[0];
}

}  // namespace sparkinfer
