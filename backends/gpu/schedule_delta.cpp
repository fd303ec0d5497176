// Launches for the delta rule of a wide pass.
#include "gpu/schedule.h"

namespace sparkinfer::gpu {

void schedule_delta_chunks(const Operands& operands, const si_op& op, uint32_t rows,
                           Schedule& schedule) {
    const DeltaChunkArgs args{operands.delta_rule(op),
                              operands.workspace<ChunkKeys>(&Workspace::chunk_keys),
                              operands.workspace<ChunkValues>(&Workspace::chunk_values),
                              operands.workspace<ChunkWeights>(&Workspace::chunk_weights)};
    const uint32_t heads = args.value_heads, chunks = divide_up(rows, kChunkRows);
    const uint32_t scan_bytes =
        operands.limits.copy_stages > 1 ? sizeof(DeltaScanShared<2>) : sizeof(DeltaScanShared<1>);
    schedule.add<Kernel::delta_conv>(op, "convolves and normalises the heads",
                                     {{2 * args.key_heads + heads, chunks}, kChunkThreads}, args);
    schedule.add<Kernel::delta_solve>(op, "solves every chunk at once",
                                      {{heads, chunks}, kChunkThreads, sizeof(DeltaSolveShared)},
                                      args);
    schedule
        .add<Kernel::delta_scan>(op, "carries the state through the chunks",
                                 {{kScanBlocks, heads}, kChunkThreads, scan_bytes}, args)
        .bytes = heads * sizeof(DeltaState);
    schedule.add<Kernel::delta_norm>(op, "normalises and gates the read-out",
                                     {{heads, chunks}, kChunkThreads}, args);
}

}  // namespace sparkinfer::gpu
