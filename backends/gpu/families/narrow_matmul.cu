// Dense products of up to 16 rows.
#define SI_FAMILY narrow_matmul

#include "gpu/kernels/narrow_matmul.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(narrow_matmul, NarrowMatmulArgs, kNarrowThreads, 1) {
    run_narrow_matmul<false>(args);
}
SI_KERNEL(common_narrow_matmul, NarrowMatmulArgs, kNarrowThreads, 1) {
    run_narrow_matmul<false, true>(args);
}

}  // namespace sparkinfer::gpu
