// Y = X W^T from FP4 panels on sm_100f, with the sums and the block scales in tensor memory.
//
// One warp feeds the rings, and one of its threads starts the products, a turn ahead of those that
// it waits for. Then each warp takes 16 vectors' sums and stores them.
#define SI_FAMILY tensor_panels_fp4

#include "cuda/fp4_rings.cuh"

namespace sparkinfer::gpu {

// Columns of tensor memory: the sums of each panel of weights, then the scales of each ring slot.
constexpr uint32_t kTensorColumns = 512;
constexpr uint32_t kRunScaleColumns = kPanelRows / kLanes;
static_assert(2 * kPanelRows + kMostFp4Slots * kFp4Runs * kRunScaleColumns <= kTensorColumns);

SI_DEVICE_FN uint32_t scale_column(uint32_t slot, uint32_t run) {
    return 2 * kPanelRows + (slot * kFp4Runs + run) * kRunScaleColumns;
}

// A shared-memory descriptor, from the bytes between each 8 rows and the swizzle's number.
SI_DEVICE_FN uint64_t tensor_operand(const uint8_t* rows, uint64_t stride, uint64_t swizzle) {
    constexpr uint64_t kUnusedStride = 1, kVersion = 1;
    return (shared_address(rows) & 0x3ffff) / 16 | kUnusedStride << 16 | stride / 16 << 32 |
           kVersion << 46 | swizzle << 61;
}

// 128 by 128 by 64 in E2M1, with both operands' rows contiguous and the scales from byte 0.
template <PanelType kType>
constexpr uint32_t kFp4Instruction =
    1U << 7 | 1U << 10 | kPanelRows / 8 << 17 | (kType == PanelType::kMxfp4 ? 1U : 0U) << 23 |
    kPanelRows / 128 << 27;

using TensorSteps = Fp4Steps<kTensorFp4Rings.vectors, kTensorFp4Rings.weights>;

// By one thread.
template <PanelType kType>
SI_DEVICE_FN void start_fp4_turn(uint32_t tensor, uint32_t turn) {
    constexpr uint32_t kSwizzle128 = 2;
    const uint32_t vectors = TensorSteps::vector_slot(turn),
                   weights = TensorSteps::weight_slot(turn);
    SI_UNROLL
    for (uint32_t run = 0; run < kFp4Runs; ++run) {
        const auto copy_scales = [&](uint32_t slot) {
            start_scale_copy(
                tensor + scale_column(slot, run),
                tensor_operand(TensorSteps::memory(slot) + fp4_scale_offset(0, run), 8 * 16, 0));
        };
        const auto codes = [&](uint32_t slot) {
            return tensor_operand(TensorSteps::memory(slot) + run * kPanelRowBytes / kFp4Runs,
                                  8 * kPanelRowBytes, kSwizzle128);
        };
        if (turn % 2 == 0) copy_scales(vectors);
        copy_scales(weights);
        start_tensor_product<kType == PanelType::kNvfp4>(
            tensor + turn % 2 * kPanelRows, codes(vectors), codes(weights), kFp4Instruction<kType>,
            tensor + scale_column(vectors, run), tensor + scale_column(weights, run),
            turn >= 2 || run != 0);
    }
    arrive_after_tensor_work(TensorSteps::shared().multiplied + weights);
}

template <PanelType kType>
SI_DEVICE_FN void run_tensor_panels(const PanelMatmulArgs& args) {
    constexpr uint32_t kWeightSlots = kTensorFp4Rings.weights;
    const TensorSteps steps(args);
    Fp4Shared& shared = TensorSteps::shared();
    // A warp reaches only its own quarter of the 128 lanes of tensor memory.
    const uint32_t warp = uniform_warp_index(),
                   first_vector = warp % 4 * kLanes + warp / 4 * kStripRows;
    const ItemStore<kType> item(args, block_index().x * kPanelRows + first_vector, block_index().y,
                                shared.scales);
    if (thread_index() < kWeightSlots) init_fetch(shared.multiplied + thread_index());
    sync_warp();
    if (warp == 0) allocate_tensor_memory(&shared.tensor_memory, kTensorColumns);
    sync_tensor_users();
    const uint32_t tensor = shared.tensor_memory;

    if (warp == 0) steps.fill();
    for (uint32_t turn = 0; warp == 0 && turn <= steps.turns(); ++turn) {
        if (turn < steps.turns()) {
            TensorSteps::wait_for(turn);
            order_tensor_work_after_wait();
            if (lane_index() == 0) start_fp4_turn<kType>(tensor, turn);
            sync_warp();
        }
        if (turn == 0) continue;
        wait_for_fetch(shared.multiplied + TensorSteps::weight_slot(turn - 1),
                       (turn - 1) / kWeightSlots % 2);
        sync_warp();
        steps.refill(turn - 1);
    }
    sync_tensor_users();

    ItemSums<kType> sums;
    SI_UNROLL
    for (uint32_t group = 0; group < kItemGroups; group += 2) {
        load_tensor_sums(sums[group], sums[group + 1], tensor + (first_vector << 16) + 8 * group);
    }
    sync_tensor_users();
    if (warp == 0) free_tensor_memory(tensor, kTensorColumns);
    item.store(sums);
}

SI_KERNEL(tensor_panels_mxfp4, PanelMatmulArgs, (kPanelWarps * kLanes), 1) {
    run_tensor_panels<PanelType::kMxfp4>(args);
}
SI_KERNEL(tensor_panels_nvfp4, PanelMatmulArgs, (kPanelWarps * kLanes), 1) {
    run_tensor_panels<PanelType::kNvfp4>(args);
}

}  // namespace sparkinfer::gpu
