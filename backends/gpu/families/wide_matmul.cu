// The products of a wide pass.
#define SI_FAMILY wide_matmul

#include "gpu/kernels/wide_matmul.cuh"
#include "gpu/kernels/wide_matmul_f32.cuh"

#ifdef SI_OWN_WIDE_MATMUL
#include SI_OWN_WIDE_MATMUL
#else
namespace sparkinfer::gpu {

SI_KERNEL(wide_matmul, WideMatmulArgs, (kWideWarps * kLanes), 3) {
    run_wide_matmul<WarpSums>(args);
}

}  // namespace sparkinfer::gpu
#endif
