#include "vulkan/weight_layout.h"

#include <algorithm>
#include <bit>

#include "common/plan_facts.h"
#include "vulkan/arithmetic.h"
#include "vulkan/logical_device.h"
#include "vulkan/tiles.h"

namespace sparkinfer::vulkan {
namespace {

using Share = WeightLayout::Share;

uint64_t strips_per_piece(const si_weight& weight, uint64_t largest_buffer) {
    const TileShape shape(weight);
    const uint64_t fitting =
        std::max<uint64_t>((largest_buffer - Arena::kAlignment) / shape.strip_bytes(), 1);
    if (weight.slabs == 1 && fitting < shape.strips) return std::bit_floor(fitting);
    return std::clamp<uint64_t>(fitting / shape.strips, 1, weight.slabs) * shape.strips;
}

// Makes the regions from the share's first on large enough for its pieces.
void fit_pieces(const si_weight& weight, const Share& share, std::vector<uint64_t>& sizes) {
    const TileShape shape(weight);
    sizes.resize(std::max(sizes.size(), share.first + share.pieces));
    for (size_t i = 0; i < share.pieces; ++i) {
        const uint64_t left = uint64_t{weight.slabs} * shape.strips - i * share.piece_strips;
        uint64_t& size = sizes[share.first + i];
        size = std::max(size, std::min(left, share.piece_strips) * shape.strip_bytes());
    }
}

Share add_weight(WeightLayout& layout, const si_weight& weight, uint64_t largest_buffer) {
    std::vector<uint64_t>& sizes = layout.sizes;
    if (weight.role == SI_WEIGHT_VECTOR) {
        sizes.push_back(uint64_t{weight.columns} * sizeof(float));
        return {sizes.size() - 1, 1};
    }
    if (layout.codebooks.try_emplace(weight.type, sizes.size()).second) {
        sizes.push_back(make_codebook(weight.type).size());
    }
    const uint64_t strips = uint64_t{weight.slabs} * TileShape(weight).strips;
    const uint64_t piece_strips = strips_per_piece(weight, largest_buffer);
    Share share{0, divide_up(strips, piece_strips), piece_strips};
    if (share.pieces > 1 || weight.factors != nullptr) {
        share.table = sizes.size();
        sizes.push_back(std::max<uint64_t>(weight.slabs, share.pieces) * sizeof(Slab));
    }
    if (weight.role != SI_WEIGHT_STREAMED) {
        share.first = sizes.size();
        fit_pieces(weight, share, sizes);
    }
    return share;
}

}  // namespace

WeightLayout::WeightLayout(const si_model_desc& desc, uint64_t largest_buffer)
    : shares(desc.weight_count) {
    for (uint32_t i = 0; i < desc.weight_count; ++i) {
        if (!is_borrowed(desc, i)) shares[i] = add_weight(*this, desc.weights[i], largest_buffer);
    }
    // The k-th streamed weight of every op shares a room, so that cutting adds little to its size.
    std::vector<std::vector<uint32_t>> lodgers;
    for (const si_plan& plan : std::span(desc.plans, desc.plan_count)) {
        for (const si_op& op : std::span(plan.ops, plan.op_count)) {
            const std::vector<uint32_t> streamed = streamed_weights(desc, plan, op);
            lodgers.resize(std::max(lodgers.size(), streamed.size()));
            for (size_t k = 0; k < streamed.size(); ++k) lodgers[k].push_back(streamed[k]);
        }
    }
    for (const std::vector<uint32_t>& room : lodgers) {
        const size_t first = room_sizes.size();
        for (const uint32_t index : room) {
            shares[index].first = first;
            fit_pieces(desc.weights[index], shares[index], room_sizes);
        }
    }
}

}  // namespace sparkinfer::vulkan
