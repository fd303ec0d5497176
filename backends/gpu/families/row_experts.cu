// The routed experts of a few rows.
#define SI_FAMILY row_experts

#include "gpu/kernels/row_experts.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(row_expert_up, NarrowExpertUpArgs, kNarrowThreads, 2) {
    run_expert_up<false>(args);
}
SI_KERNEL(row_expert_down, NarrowExpertDownArgs, kNarrowThreads, 2) {
    run_expert_down<false>(args);
}
SI_KERNEL(common_row_expert_up, NarrowExpertUpArgs, kNarrowThreads, 2) {
    run_expert_up<true>(args);
}
SI_KERNEL(common_row_expert_down, NarrowExpertDownArgs, kNarrowThreads, 2) {
    run_expert_down<true>(args);
}

}  // namespace sparkinfer::gpu
