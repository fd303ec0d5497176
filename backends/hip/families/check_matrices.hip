// One warp makes each kind of matrix call on the host's operands. matrix_check.cpp judges them.
#define SI_FAMILY check_matrices

#include "hip/scaled_product.cuh"

namespace sparkinfer::gpu {

// multiply(sums, a, b0, b1) is the call.
template <class Sum, class Multiply>
SI_DEVICE_FN void probe_call(MatrixProbe& probe, MatrixKind kind, const Multiply& multiply) {
    MatrixProbe::Fragments& mine = probe.fragments[kind][lane_index()];
    Sum sums[4];
    memcpy(sums, mine.sums, sizeof sums);
    multiply(sums, mine.a, mine.b[0], mine.b[1]);
    memcpy(mine.sums, sums, sizeof sums);
}

SI_KERNEL(check_matrices, MatrixCheckArgs, kLanes, 1) {
    MatrixProbe& probe = *args.probe;
    probe_call<int32_t>(probe, kSignedBytes, mma_int8<true>);
    probe_call<int32_t>(probe, kUnsignedBytes, mma_int8<false>);
    probe_call<float>(probe, kHalves, mma_f16);
    probe_call<float>(probe, kFp8Bytes, mma_fp8);
    if (!amd::is_wave64()) return;
    float sums[4] = {};
    for (uint32_t step = 0; step < 2; ++step) {
        add_scaled_step(load_scaled_weights(probe.scaled_weights, step), probe.scaled_input, step,
                        sums);
    }
    store_scaled_sums(probe.scaled_sums, sums);
}

}  // namespace sparkinfer::gpu
