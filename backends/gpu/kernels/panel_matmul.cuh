// Y = X W^T from 8-bit panels, times the scales of each vector and each row of weights.
//
// A block takes an item, and each warp 16 of its vectors by all 256 rows of weights. Steps pass
// through shared memory.
#pragma once

#include <type_traits>

#include "gpu/kernels/activations.cuh"

namespace sparkinfer::gpu {

constexpr uint32_t kItemGroups = 2 * kPanelRows / 8;

template <PanelType kType>
using ItemSums = std::conditional_t<kType == PanelType::kInt8, int32_t, float>[kItemGroups][4];

// Finishes a warp's share of an item: a lane has four outputs of each strip, for two vectors.
template <PanelType kType>
class ItemStore {
public:
    // `weight_scales` are the item's, in shared memory by the time of the store.
    SI_DEVICE_FN ItemStore(const PanelMatmulArgs& args, uint32_t first_vector, uint32_t row_block,
                           const float* weight_scales)
        : args_(args),
          product_(args.product),
          vector_(first_vector + lane_index() / 4),
          first_quad_(row_block * (args.gated != 0 ? 1 : 2) * kPanelRows / 4 + lane_index() % 4),
          weight_scales_(weight_scales) {
        SI_UNROLL
        for (uint32_t half = 0; half < 2; ++half) {
            vector_scales_[half] = load_result(args.vectors.scales + vector_ + 8 * half);
        }
    }

    SI_DEVICE_FN void store(ItemSums<kType>& sums) const {
        if constexpr (kType == PanelType::kF16) undo_half_factors(sums);
        with_finish(product_, args_.gated != 0, [&](auto finish) SI_INLINED_LAMBDA {
            store_panel<finish.value, 0>(sums);
            if (finish.value == Finish::kSwigluHalves) return;
            if (args_.gated == 0) store_panel<finish.value, kPanelWarps>(sums);
        });
    }

private:
    // The scales of F16 panels are nearly always 1, so they are kept out of the stores' way.
    SI_DEVICE_FN void undo_half_factors(ItemSums<kType>& sums) const {
        const float(&factors)[2] = args_.half_factors;
        if (factors[0] == 1 && factors[1] == 1 && vector_scales_[0] == 1 && vector_scales_[1] == 1)
            return;
        SI_UNROLL
        for (uint32_t i = 0; i < 4 * kItemGroups; ++i) {
            sums[i / 4][i % 4] *=
                vector_scales_[i / 2 % 2] * inverse_power_of_two(factors[i / 2 / kItemGroups]);
        }
    }

    [[nodiscard]] SI_DEVICE_FN bool has(uint32_t strip, uint32_t half) const {
        return vector_ + 8 * half < product_.rows &&
               4 * (first_quad_ + 4 * strip) < product_.product.matrix.rows;
    }

    [[nodiscard]] SI_DEVICE_FN float4 scaled(const ItemSums<kType>& sums, uint32_t strip,
                                             uint32_t half) const {
        const auto sum = [&](uint32_t i) {
            const auto value = sums[2 * strip + i / 2][2 * half + i % 2];
            return static_cast<float>(value);
        };
        const float4 four = {sum(0), sum(1), sum(2), sum(3)};
        if constexpr (kType == PanelType::kF16) return four;
        return four * element<float4>(weight_scales_, 4 * strip + lane_index() % 4) *
               vector_scales_[half];
    }

    template <Finish kFinish, uint32_t kFirstStrip>
    SI_DEVICE_FN void store_panel(const ItemSums<kType>& sums) const {
        float4 residuals[2 * kPanelWarps] = {};
        if (kFinish != Finish::kSwigluHalves && product_.residual.data != nullptr) {
            SI_UNROLL
            for (uint32_t i = 0; i < 2 * kPanelWarps; ++i) {
                if (!has(kFirstStrip + i / 2, i % 2)) continue;
                residuals[i] = load_result(product_.residual.at<float4>(vector_ + i % 2 * 8) +
                                           first_quad_ + 4 * (kFirstStrip + i / 2));
            }
        }
        SI_UNROLL
        for (uint32_t i = 0; i < 2 * kPanelWarps; ++i) {
            const uint32_t strip = kFirstStrip + i / 2, vector = vector_ + i % 2 * 8,
                           quad = first_quad_ + 4 * strip;
            if (!has(strip, i % 2)) continue;
            float4 four = scaled(sums, strip, i % 2);
            if constexpr (kFinish == Finish::kFloats) {
                product_.output.at<float4>(vector)[quad] = four + residuals[i];
                continue;
            } else if constexpr (kFinish == Finish::kSwigluHalves) {
                store_halves(product_.output, vector, quad,
                             activate({}, four, scaled(sums, kPanelWarps + i / 2, i % 2)));
                continue;
            }
            if (kFirstStrip == 0 && args_.gated != 0) {
                four =
                    activate(product_.activation, four, scaled(sums, kPanelWarps + i / 2, i % 2));
            } else if (product_.gate.data != nullptr) {
                four = activate(product_.activation,
                                load_result(product_.gate.at<float4>(vector) + quad), four);
            }
            store_quad(product_.output, vector, quad, four + residuals[i]);
        }
    }

    const PanelMatmulArgs& args_;
    const WideMatmulArgs& product_;
    uint32_t vector_, first_quad_;
    const float* weight_scales_;
    float vector_scales_[2] = {};
};

template <PanelType kType>
SI_DEVICE_FN void multiply_panel_step(const uint8_t* stage, ItemSums<kType>& sums) {
    const uint32_t lane = lane_index();
    const auto piece = [&](uint32_t row, uint32_t index) {
        return stage + row * kPanelRowBytes + (index ^ row % 8) * 16;
    };
    SI_NO_UNROLL
    for (uint32_t first = 0; first < kPanelRowBytes / 16; first += 2) {
        uint32_t vectors[4];
        load_matrices(vectors, piece(warp_index() * kStripRows + lane % 16, first + lane / 16));
        SI_UNROLL
        for (uint32_t strip = 0; strip < kItemGroups / 2; ++strip) {
            uint32_t weights[4];
            load_matrices(weights,
                          piece(kPanelRows + strip * kStripRows + lane % 16, first + lane / 16));
            SI_UNROLL
            for (uint32_t i = 0; i < 2; ++i) {
                if constexpr (kType == PanelType::kInt8) {
                    mma_int8<true>(sums[2 * strip + i], vectors, weights[i], weights[2 + i]);
                } else {
                    mma_fp8(sums[2 * strip + i], vectors, weights[i], weights[2 + i]);
                }
            }
        }
    }
}

template <PanelType kType>
SI_DEVICE_FN void run_panel_matmul(const PanelMatmulArgs& args) {
    PanelShared& shared = *shared_at<PanelShared>(0);
    const uint32_t warp = warp_index(), panel = block_index().x, row_block = block_index().y;
    if (thread_index() < 3 * kCopyStages) {
        init_fetch(&shared.full[thread_index() / 3][thread_index() % 3]);
    }
    const Turn turn(args.product.header, args.product.follows);
    shared.scales[thread_index()] =
        load_result(args.weights.scales + row_block * 2 * kPanelRows + thread_index());
    const ItemStore<kType> item(args, panel * kPanelRows + warp * kStripRows, row_block,
                                shared.scales);
    const auto stage = [](uint32_t step) {
        return shared_memory() + sizeof(PanelShared) + step % kCopyStages * kPanelStageBytes;
    };
    const auto request_panel = [&](uint32_t step, uint32_t which) {
        fetch_for_block(true, &shared.full[step % kCopyStages][which],
                        stage(step) + which * kPanelStepBytes,
                        which == 0 ? args.vectors.step(panel, step)
                                   : args.weights.step(2 * row_block + which - 1, step),
                        kPanelStepBytes);
    };
    const auto request = [&](uint32_t step) {
        if (kCopyStages == 1) {
            for (uint32_t which = 0; which < 3; ++which) request_panel(step, which);
            sync_block();
        } else if (warp < 3 && step < args.weights.steps) {
            request_panel(step, warp);
        }
    };
    sync_block();
    if (kCopyStages > 1) request(0);
    ItemSums<kType> sums = {};
    for (uint32_t step = 0; step < args.weights.steps; ++step) {
        request(step + kCopyStages - 1);
        for (uint64_t& barrier : shared.full[step % kCopyStages]) {
            wait_for_fetch(&barrier, step / kCopyStages % 2);
        }
        multiply_panel_step<kType>(stage(step), sums);
        sync_block();
    }
    item.store(sums);
}

}  // namespace sparkinfer::gpu
