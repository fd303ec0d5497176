// Y = X W^T from panels on Hopper, with both operands in shared memory.
//
// A cluster of two blocks stays on its processors and takes pairs of items in turn, which share
// their weights: each block fetches one of the two panels for both. One warp fetches ahead, across
// items, and two warpgroups take 64 vectors each.
#define SI_FAMILY warpgroup_panels

#include "cuda/hopper.cuh"
#include "gpu/kernels/panel_matmul.cuh"

namespace sparkinfer::gpu {

template <PanelType kType>
class WarpgroupPanels {
public:
    SI_DEVICE_FN explicit WarpgroupPanels(const PanelMatmulArgs& args)
        : args_(args),
          shared_(*shared_at<WarpgroupPanelShared>(0)),
          rank_(block_index().x % kPanelClusterBlocks) {}

    SI_DEVICE_FN void init_barriers() const {
        if (const uint32_t i = thread_index(); i < kWarpgroupPanelStages) {
            init_barrier(shared_.full + i, 1);
            init_barrier(shared_.free + i, kPanelClusterBlocks * kPanelWarps);
            order_before_fetch();
        }
    }

    SI_DEVICE_FN void produce() {
        constexpr uint32_t kStepsAhead = 12;
        const uint32_t steps = args_.weights.steps;
        for_each_item([&](uint32_t panel, uint32_t row_block) SI_INLINED {
            for (uint32_t step = 0; step < steps; ++step) {
                wait_for_fetch(shared_.free + stage_.slot, stage_.parity ^ 1);
                if (elect_one()) {
                    uint64_t* full = shared_.full + stage_.slot;
                    expect_bytes(full, kPanelStageBytes);
                    start_fetch(full, stage_memory(), args_.vectors.step(panel, step),
                                kPanelStepBytes);
                    start_fetch_for_both(full, stage_memory() + (1 + rank_) * kPanelStepBytes,
                                         args_.weights.step(2 * row_block + rank_, step),
                                         kPanelStepBytes);
                }
                stage_.advance(kWarpgroupPanelStages);
                if (steps - step <= kStepsAhead) {
                    prefetch_residual(panel, row_block, steps - step - 1);
                }
            }
        });
    }

    SI_DEVICE_FN void consume() {
        const uint32_t warp = uniform_warp_index() - kWarpgroupThreads / kLanes,
                       lane = lane_index();
        for_each_item([&](uint32_t panel, uint32_t row_block) SI_INLINED {
            float* scales = shared_.scales[warp];
            sync_warp();
            SI_UNROLL
            for (uint32_t i = 0; kType != PanelType::kF16 && i < 2; ++i) {
                const uint32_t row = i * kPanelRows + 4 * lane;
                copy_16_async(scales + row,
                              args_.weights.scales + row_block * 2 * kPanelRows + row);
            }
            const ItemStore<kType> item(args_, panel * kPanelRows + warp * kStripRows, row_block,
                                        scales);
            ItemSums<kType> sums = {};
            accumulate(sums, warp / 4);
            wait_for_copies();
            sync_warp();
            item.store(sums);
        });
    }

private:
    [[nodiscard]] SI_DEVICE_FN uint8_t* stage_memory() const {
        return shared_memory() + sizeof(WarpgroupPanelShared) + stage_.slot * kPanelStageBytes;
    }

    // Items go by bands of vectors, so that those which run together share what they read.
    template <class Visit>
    SI_DEVICE_FN void for_each_item(const Visit& visit) const {
        constexpr uint32_t kBand = 8;
        const uint32_t runs = divide_up(args_.product.rows, kPanelClusterBlocks * kPanelRows);
        for (uint32_t item = block_index().x / kPanelClusterBlocks; item < runs * args_.row_blocks;
             item += grid_size().x / kPanelClusterBlocks) {
            const uint32_t first_run = item / (kBand * args_.row_blocks) * kBand,
                           size = lesser(kBand, runs - first_run),
                           within = item - first_run * args_.row_blocks;
            visit((first_run + within % size) * kPanelClusterBlocks + rank_, within / size);
        }
    }

    // Brings 16 vectors' share into L2, so that the blocks do not all wait for memory at once.
    SI_DEVICE_FN void prefetch_residual(uint32_t panel, uint32_t row_block, uint32_t part) const {
        const Vectors& residual = args_.product.residual;
        const uint32_t vector = panel * kPanelRows + part * kStripRows + lane_index() / 2,
                       column = (2 * row_block + lane_index() % 2) * kPanelRows;
        if (residual.data != nullptr && part < kPanelWarps && vector < args_.product.rows &&
            column < residual.width) {
            start_prefetch(residual.at<float>(vector) + column,
                           lesser(kPanelRows, residual.width - column) * sizeof(float));
        }
    }

    SI_DEVICE_FN void accumulate(ItemSums<kType>& sums, uint32_t warpgroup) {
        const auto release = [&](uint32_t slot) SI_INLINED {
            if (lane_index() < kPanelClusterBlocks) arrive_in(lane_index(), shared_.free + slot);
        };
        uint32_t in_use = 0;
        pin(sums);
        SI_NO_UNROLL
        for (uint32_t step = 0; step < args_.weights.steps; ++step) {
            const uint64_t vectors =
                               swizzled_operand(stage_memory() + warpgroup * kPanelStepBytes / 2),
                           weights = swizzled_operand(stage_memory() + kPanelStepBytes);
            wait_for_fetch(shared_.full + stage_.slot, stage_.parity);
            begin_products();
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                if constexpr (kType == PanelType::kFp8) {
                    start_fp8_product(sums, vectors + 2 * i, weights + 2 * i);
                } else {
                    start_shared_product(sums, vectors + 2 * i, weights + 2 * i);
                }
            }
            end_products();
            wait_for_products<1>();
            if (step != 0) release(in_use);
            in_use = stage_.slot;
            stage_.advance(kWarpgroupPanelStages);
        }
        wait_for_products<0>();
        pin(sums);
        release(in_use);
    }

    const PanelMatmulArgs& args_;
    WarpgroupPanelShared& shared_;
    uint32_t rank_;
    RingPlace stage_;
};

template <PanelType kType>
SI_DEVICE_FN void run_warpgroup_panels(const PanelMatmulArgs& args) {
    WarpgroupPanels<kType> block(args);
    block.init_barriers();
    sync_cluster();
    const Turn turn(args.product.header, args.product.follows);
    if (uniform_warp_index() < kWarpgroupThreads / kLanes) {
        shrink_registers<40>();
        if (uniform_warp_index() == 0) block.produce();
        // A block must outlive the other's signals to it.
        sync_cluster();
    } else {
        grow_registers<232>();
        block.consume();
        sync_cluster();
    }
}

#define SI_DEFINE(name, type)                                                                    \
    extern "C" __global__ __cluster_dims__(kPanelClusterBlocks, 1, 1) __launch_bounds__(         \
        3 * kWarpgroupThreads, 1) void si_##name(const __grid_constant__ PanelMatmulArgs args) { \
        run_warpgroup_panels<PanelType::type>(args);                                             \
    }
SI_DEFINE(warpgroup_panels_f16, kF16)
SI_DEFINE(warpgroup_panels_int8, kInt8)
SI_DEFINE(warpgroup_panels_fp8, kFp8)
#undef SI_DEFINE

}  // namespace sparkinfer::gpu
