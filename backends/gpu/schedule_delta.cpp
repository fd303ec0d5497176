// Launches for the recurrences.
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

PlainState plain_state(const Site& site, const PlacedPart& part) {
    return {part.offset, part.log_offset, part.heads * part.logged, site.is_wide() ? 1U : 0U};
}

void add_convolution(const Site& site) {
    const Operands& operands = site.operands;
    const si_convolution& op = site.op.convolution;
    const PlacedPart& part = operands.memory.state.part_of(site.op);
    const uint32_t stretches = site.is_wide() ? divide_up(site.rows, SI_RUN_ROWS) : site.rows;
    site.add<Kernel::convolve>(
            "a thread takes a channel",
            {{divide_up(part.heads, kElementThreads), stretches}, kElementThreads},
            {{},
             plain_state(site, part),
             operands.value(op.input),
             operands.value(op.before),
             operands.value(op.after),
             operands.value(op.output),
             operands.vector(op.taps),
             operands.vector(op.bias),
             op.activates})
        .bytes = part.bytes;
}

void add_state_space(const Site& site) {
    const Operands& operands = site.operands;
    const si_state_space& op = site.op.state_space;
    const PlacedPart& part = operands.memory.state.part_of(site.op);
    site.add<Kernel::state_space>("steps the state in registers",
                                  {{op.heads, site.is_wide() ? 1 : site.rows},
                                   kStateSpaceThreads,
                                   SI_RUN_ROWS * sizeof(StateSpaceRow)},
                                  {{},
                                   plain_state(site, part),
                                   operands.value(op.mixed),
                                   operands.value(op.time),
                                   operands.value(op.output),
                                   operands.vector(op.decay_rate),
                                   operands.vector(op.time_bias),
                                   operands.vector(op.skip),
                                   op.heads,
                                   op.groups,
                                   op.head_size,
                                   op.state_size})
        .bytes = part.bytes;
}

}  // namespace

void schedule_recurrence(const Site& site) {
    if (site.op.kind == SI_OP_CONVOLUTION) return add_convolution(site);
    if (site.op.kind == SI_OP_STATE_SPACE) return add_state_space(site);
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
