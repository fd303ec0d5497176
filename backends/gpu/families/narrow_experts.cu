// The routed experts of up to 16 rows.
#define SI_FAMILY narrow_experts

#include "gpu/kernels/narrow_experts.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(narrow_expert_up, NarrowExpertUpArgs, kNarrowThreads, 2) {
    run_expert_up<false>(args);
}
SI_KERNEL(narrow_expert_down, NarrowExpertDownArgs, kNarrowThreads, 1) {
    run_expert_down<false>(args);
}
SI_KERNEL(common_narrow_expert_up, NarrowExpertUpArgs, kNarrowThreads, 2) {
    run_expert_up<false, true>(args);
}
SI_KERNEL(common_narrow_expert_down, NarrowExpertDownArgs, kNarrowThreads, 1) {
    run_expert_down<false, true>(args);
}

}  // namespace sparkinfer::gpu
