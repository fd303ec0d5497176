// Products whose operands are first rewritten as panels, and the kernels that rewrite them.
#define SI_FAMILY panels

#include "gpu/kernels/fp4_panels.cuh"
#include "gpu/kernels/panel_matmul.cuh"
#include "gpu/kernels/panels.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(panel_matmul_int8, PanelMatmulArgs, (kPanelWarps * kLanes), 1) {
    run_panel_matmul<PanelType::kInt8>(args);
}
SI_KERNEL(panel_matmul_fp8, PanelMatmulArgs, (kPanelWarps * kLanes), 1) {
    run_panel_matmul<PanelType::kFp8>(args);
}

}  // namespace sparkinfer::gpu
