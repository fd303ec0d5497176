// Dense products of two rows, and of three or four.
#define SI_FAMILY few_rows_matmul

#include "gpu/kernels/row_matmul.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(two_rows_matmul, NarrowMatmulArgs, kNarrowThreads, 2) {
    run_row_matmul<false, 2>(args);
}
SI_KERNEL(common_two_rows_matmul, NarrowMatmulArgs, kNarrowThreads, 2) {
    run_row_matmul<true, 2>(args);
}
SI_KERNEL(four_rows_matmul, NarrowMatmulArgs, kNarrowThreads, 1) {
    run_row_matmul<false, kMostFewRows>(args);
}
SI_KERNEL(common_four_rows_matmul, NarrowMatmulArgs, kNarrowThreads, 2) {
    run_row_matmul<true, kMostFewRows>(args);
}

}  // namespace sparkinfer::gpu
