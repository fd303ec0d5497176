// The routed experts of a single row.
#define SI_FAMILY row_experts

#include "gpu/kernels/narrow_experts.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(row_expert_up, NarrowExpertUpArgs, kNarrowThreads, 2) {
    run_expert_up<true>(args);
}
SI_KERNEL(row_expert_down, NarrowExpertDownArgs, kNarrowThreads, 2) {
    run_expert_down<true>(args);
}
SI_KERNEL(common_row_expert_up, NarrowExpertUpArgs, kNarrowThreads, 2) {
    run_expert_up<true, true>(args);
}
SI_KERNEL(common_row_expert_down, NarrowExpertDownArgs, kNarrowThreads, 2) {
    run_expert_down<true, true>(args);
}

}  // namespace sparkinfer::gpu
