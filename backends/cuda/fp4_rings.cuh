// What both FP4 products share. A block takes an item, in turns of one step of the vectors by one
// step of one of the two panels of weights.
#pragma once

// blackwell.cuh, or the emulator's model of it.
#include SI_BLACKWELL_HEADER

#include "gpu/kernels/panel_matmul.cuh"

namespace sparkinfer::gpu {

template <uint32_t kVectorSlots, uint32_t kWeightSlots>
class Fp4Steps {
public:
    // By the whole block, which then synchronises. It waits for the previous kernel.
    SI_DEVICE_FN explicit Fp4Steps(const PanelMatmulArgs& args)
        : args_(args), turn_(args.product.header, args.product.follows) {
        if (thread_index() < kMostFp4Slots) init_fetch(shared().full + thread_index());
        shared().scales[thread_index()] =
            load_result(args.weights.scales + block_index().y * 2 * kPanelRows + thread_index());
    }

    static SI_DEVICE_FN Fp4Shared& shared() { return *shared_at<Fp4Shared>(0); }
    static SI_DEVICE_FN uint32_t vector_slot(uint32_t turn) {
        return kWeightSlots + turn / 2 % kVectorSlots;
    }
    static SI_DEVICE_FN uint32_t weight_slot(uint32_t turn) { return turn % kWeightSlots; }
    static SI_DEVICE_FN uint8_t* memory(uint32_t slot) {
        return shared_memory() + sizeof(Fp4Shared) + slot * kFp4StepBytes;
    }
    [[nodiscard]] SI_DEVICE_FN uint32_t turns() const { return 2 * args_.weights.steps; }

    // One warp calls these two: the first at the start, and the second once a turn has been read.
    SI_DEVICE_FN void fill() const {
        for (uint32_t turn = 0; turn < 2 * kVectorSlots; ++turn) {
            if (turn % 2 == 0) request_vectors(turn);
            if (turn < kWeightSlots) request_weights(turn);
        }
    }
    SI_DEVICE_FN void refill(uint32_t turn) const {
        request_weights(turn + kWeightSlots);
        if (turn % 2 != 0) request_vectors(turn + 2 * kVectorSlots);
    }

    static SI_DEVICE_FN void wait_for(uint32_t turn) {
        wait_for_fetch(shared().full + vector_slot(turn), turn / 2 / kVectorSlots % 2);
        wait_for_fetch(shared().full + weight_slot(turn), turn / kWeightSlots % 2);
    }

private:
    static_assert(kWeightSlots <= 2 * kVectorSlots);

    SI_DEVICE_FN void request(uint32_t turn, uint32_t slot, const Panels& panels,
                              uint32_t panel) const {
        if (turn >= turns()) return;
        fetch<false>(shared().full + slot, memory(slot), panels.fp4_step(panel, turn / 2),
                     kFp4StepBytes);
    }
    SI_DEVICE_FN void request_vectors(uint32_t turn) const {
        request(turn, vector_slot(turn), args_.vectors, block_index().x);
    }
    SI_DEVICE_FN void request_weights(uint32_t turn) const {
        request(turn, weight_slot(turn), args_.weights, 2 * block_index().y + turn % 2);
    }

    const PanelMatmulArgs& args_;
    const Turn turn_;
};

}  // namespace sparkinfer::gpu
