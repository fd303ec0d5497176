// Launches for the path moe_prepared_a8w4, which takes one row at a time.
#include <algorithm>

#include "gpu/narrow_layout.h"
#include "gpu/schedule.h"

namespace sparkinfer::gpu {
namespace {

// With the block-scaled products of gfx950.
void add_scaled_experts(const Site& site) {
    const Operands& operands = site.operands;
    const si_prepared_experts& from = site.op.prepared_experts;
    ScaledExpertArgs args{{},
                          operands.routing(from.route),
                          operands.matrix(from.gate),
                          operands.matrix(from.up),
                          operands.matrix(from.down),
                          operands.value(from.input),
                          operands.value(from.output),
                          operands.workspace<ScaledTile>(&Workspace::gate),
                          from.activation,
                          0};
    args.routing.routes.width = from.slots;
    const char* const reason = "moe_prepared_a8w4 is on, with block-scaled FP8 by FP4 products";
    const Geometry up{
        {args.gate.rows / kBlock, from.slots}, kScaledUpWarps * kLanes, sizeof(ScaledUpShared)};
    const Geometry down{{args.down.strips}, kMaxSlots * kLanes, sizeof(ScaledDownShared)};
    for (; args.row < site.rows; ++args.row) {
        site.add<Kernel::scaled_expert_up>(reason, up, args).bytes =
            2 * from.slots * args.gate.slab_bytes();
        site.add<Kernel::scaled_expert_down>(reason, down, args).bytes =
            uint64_t{from.slots} * args.down.rows *
            file_row_bytes(operands.desc.weights[from.down]);
    }
}

}  // namespace

void schedule_prepared_experts(const Site& site) {
    const Operands& operands = site.operands;
    const si_prepared_experts& from = site.op.prepared_experts;
    const Limits& limits = operands.limits;
    if (limits.has_scaled_experts) return add_scaled_experts(site);
    const Matrix gate = operands.matrix(from.gate), down = operands.matrix(from.down);
    const uint32_t level_bytes = kNarrowWarps * gate.tile_bytes, opening = sizeof(PreparedShared);
    PreparedArgs args{
        {},
        operands.routing(from.route),
        gate,
        operands.matrix(from.up),
        down,
        operands.value(from.input),
        operands.value(from.output),
        operands.workspace<PreparedTile>(&Workspace::gate),
        from.activation,
        0,
        0,
        0,
        std::min(kPreparedDepth, (limits.block_shared_bytes - opening) / level_bytes)};
    args.routing.routes.width = from.slots;
    // As few strips to a block as let all blocks run at once.
    const uint32_t up_strips = std::min(
                       kMostUpStrips,
                       round_up(
                           divide_up(gate.strips, std::max(limits.processors / from.slots, 1U)),
                           kGatedStrips)),
                   down_strips =
                       std::min(kMostDownStrips, divide_up(down.strips, limits.processors)),
                   shared = opening + args.depth * level_bytes;
    args.slot_blocks = divide_up(gate.strips, up_strips);
    const char* const reason = "moe_prepared_a8w4 is on";
    for (; args.row < site.rows; ++args.row) {
        args.block_strips = up_strips;
        site.add<Kernel::prepared_expert_up>(
                reason, site.spread({{args.slot_blocks * from.slots}, kNarrowThreads, shared}),
                args)
            .bytes = 2 * from.slots * gate.slab_bytes();
        args.block_strips = down_strips;
        site.add<Kernel::prepared_expert_down>(
                reason,
                site.spread({{divide_up(down.strips, down_strips)}, kNarrowThreads, shared}), args)
            .bytes =
            uint64_t{from.slots} * down.rows * file_row_bytes(operands.desc.weights[from.down]);
    }
}

}  // namespace sparkinfer::gpu
