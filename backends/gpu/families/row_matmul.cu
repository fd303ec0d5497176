// Dense products of a single row.
#define SI_FAMILY row_matmul

#include "gpu/kernels/row_matmul.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(row_matmul, NarrowMatmulArgs, kNarrowThreads, 2) {
    run_row_matmul<false>(args);
}
SI_KERNEL(common_row_matmul, NarrowMatmulArgs, kNarrowThreads, 2) {
    run_row_matmul<true>(args);
}
SI_KERNEL(row_exact_gate_up, NarrowMatmulArgs, kNarrowThreads, 2) {
    run_row_matmul<false, 1, SI_FIXED_COLUMNS / kTileColumns>(args);
}

}  // namespace sparkinfer::gpu
