// Launches for both delta rules.
#include "gpu/schedule.h"

namespace sparkinfer::gpu {
namespace {

void add_chunks(const Site& site) {
    const Operands& operands = site.operands;
    const DeltaChunkArgs args{operands.delta_rule(site.op),
                              operands.workspace<ChunkKeys>(&Workspace::chunk_keys),
                              operands.workspace<ChunkValues>(&Workspace::chunk_values),
                              operands.workspace<ChunkWeights>(&Workspace::chunk_weights)};
    const uint32_t heads = args.value_heads, chunks = divide_up(site.rows, kChunkRows);
    const uint32_t scan_bytes =
        operands.limits.copy_stages > 1 ? sizeof(DeltaScanShared<2>) : sizeof(DeltaScanShared<1>);
    site.add<Kernel::delta_conv>("convolves and normalises the heads",
                                 {{2 * args.key_heads + heads, chunks}, kChunkThreads}, args);
    site.add<Kernel::delta_solve>("solves every chunk at once",
                                  {{heads, chunks}, kChunkThreads, sizeof(DeltaSolveShared)}, args);
    site.add<Kernel::delta_scan>("carries the state through the chunks",
                                 {{kScanBlocks, heads}, kChunkThreads, scan_bytes}, args)
        .bytes = heads * sizeof(DeltaState);
    site.add<Kernel::delta_norm>("normalises and gates the read-out",
                                 {{heads, chunks}, kChunkThreads}, args);
}

template <Kernel kKernel>
void add_steps(const Site& site, const DeltaRuleArgs& args) {
    site.add<kKernel>(
            "steps the state in registers",
            site.spread({{args.value_heads, site.rows}, kDeltaThreads, sizeof(DeltaShared)}), args)
        .bytes = args.value_heads * sizeof(DeltaState);
}

}  // namespace

void schedule_recurrence(const Site& site) {
    if (site.op.kind == SI_OP_DELTA_RULE) {
        if (site.is_wide()) return add_chunks(site);
        const DeltaRuleArgs args = site.operands.delta_rule(site.op);
        return !site.operands.has_long_runs || site.rows > SI_RUN_ROWS
                   ? add_steps<Kernel::delta_step>(site, args)
                   : add_steps<Kernel::delta_steps>(site, args);
    }
    const DeltaRuleArgs args = site.operands.channel_delta(site.op);
    if (!site.is_wide()) return add_steps<Kernel::channel_delta_step>(site, args);
    site.add<Kernel::channel_delta_scan>(
            "steps each head's state through the rows",
            {{args.value_heads}, kDeltaThreads, sizeof(ChannelScanShared)}, args)
        .bytes = args.value_heads * sizeof(DeltaState);
}

}  // namespace sparkinfer::gpu
