// The routed experts of a few rows.
#define SI_FAMILY row_experts

#include "gpu/kernels/row_experts.cuh"

namespace sparkinfer::gpu {

// These kernels are bound by fetching their code. So the commonest formats have a short copy of it
// here too, for models that route or activate in another way.
SI_DEVICE_FN bool are_common(const Product& first, const Product& second) {
    return kCopyStages > 1 && is_common(first.matrix.type) &&
           (second.matrix.tiles == nullptr || is_common(second.matrix.type));
}

SI_KERNEL(row_expert_up, NarrowExpertUpArgs, kNarrowThreads, 2) {
    are_common(args.share.sides[0], args.share.sides[1]) ? run_expert_up<true, false>(args)
                                                         : run_expert_up<false, false>(args);
}
SI_KERNEL(row_expert_down, NarrowExpertDownArgs, kNarrowThreads, 2) {
    are_common(args.routed, args.shared) ? run_expert_down<true, false>(args)
                                         : run_expert_down<false, false>(args);
}
SI_KERNEL(common_row_expert_up, NarrowExpertUpArgs, kNarrowThreads, 2) {
    run_expert_up<true, true>(args);
}
SI_KERNEL(common_row_expert_down, NarrowExpertDownArgs, kNarrowThreads, 2) {
    run_expert_down<true, true>(args);
}

}  // namespace sparkinfer::gpu
