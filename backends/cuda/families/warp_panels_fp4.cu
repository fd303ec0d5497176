// Y = X W^T from FP4 panels on sm_120f, whose mma.sync applies both operands' block scales.
//
// Each warp takes 16 of an item's vectors by all 256 rows of weights.
#define SI_FAMILY warp_panels_fp4

#include "cuda/fp4_rings.cuh"

namespace sparkinfer::gpu {

template <PanelType kType, uint32_t kSide>
SI_DEVICE_FN void multiply_fp4_turn(const uint8_t* vectors, const uint8_t* weights,
                                    ItemSums<kType>& sums) {
    const uint32_t lane = lane_index(), g = lane / 4, first_vector = warp_index() * kStripRows;
    SI_NO_UNROLL
    for (uint32_t run = 0; run < kFp4Runs; ++run) {
        const auto load = [&](uint32_t(&words)[4], const uint8_t* step, uint32_t first_row) {
            load_matrices(words, step + (first_row + lane % 16) * kPanelRowBytes +
                                     ((2 * run + lane / 16) ^ lane % 8) * 16);
        };
        uint32_t inputs[4];
        load(inputs, vectors, first_vector);
        const uint32_t input_scales =
            element<uint32_t>(vectors + fp4_scale_offset(first_vector + g + lane % 2 * 8, run), 0);
        // For row 8i + g, and those 32, 64 and 96 further on.
        uint4 scales[4];
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            scales[i] = element<uint4>(weights + fp4_scale_offset(8 * i + g, run), 0);
        }
        SI_UNROLL
        for (uint32_t strip = 0; strip < kPanelWarps; ++strip) {
            uint32_t rows[4];
            load(rows, weights, strip * kStripRows);
            SI_UNROLL
            for (uint32_t i = 0; i < 2; ++i) {
                const uint4& four = scales[strip % 2 * 2 + i];
                const uint32_t row_scales[4] = {four.x, four.y, four.z, four.w};
                mma_fp4<kType == PanelType::kNvfp4>(sums[2 * (kSide * kPanelWarps + strip) + i],
                                                    inputs, rows[i], rows[2 + i], input_scales,
                                                    row_scales[strip / 2]);
            }
        }
    }
}

template <PanelType kType>
SI_DEVICE_FN void run_warp_panels(const PanelMatmulArgs& args) {
    using Steps = Fp4Steps<kWarpFp4Rings.vectors, kWarpFp4Rings.weights>;
    const Steps steps(args);
    const uint32_t warp = uniform_warp_index();
    const ItemStore<kType> item(args, block_index().x * kPanelRows + warp * kStripRows,
                                block_index().y, Steps::shared().scales);
    sync_block();
    if (warp == 0) steps.fill();
    ItemSums<kType> sums = {};
    for (uint32_t turn = 0; turn < steps.turns(); ++turn) {
        Steps::wait_for(turn);
        const uint8_t *vectors = Steps::memory(Steps::vector_slot(turn)),
                      *weights = Steps::memory(Steps::weight_slot(turn));
        turn % 2 == 0 ? multiply_fp4_turn<kType, 0>(vectors, weights, sums)
                      : multiply_fp4_turn<kType, 1>(vectors, weights, sums);
        sync_block();
        if (warp == 0) steps.refill(turn);
    }
    item.store(sums);
}

SI_KERNEL(warp_panels_mxfp4, PanelMatmulArgs, (kPanelWarps * kLanes), 1) {
    run_warp_panels<PanelType::kMxfp4>(args);
}
SI_KERNEL(warp_panels_nvfp4, PanelMatmulArgs, (kPanelWarps * kLanes), 1) {
    run_warp_panels<PanelType::kNvfp4>(args);
}

}  // namespace sparkinfer::gpu
