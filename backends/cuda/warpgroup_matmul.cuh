// Y^T = W X^T on Hopper. Weights are widened in registers as the A operand; vectors are B.
//
// A block stays on its processor and takes items in turn: 16 strips (or 8 of a gate and 8 of its
// up) by up to 128 vectors. One warpgroup fetches ahead, across items: tiles in bulk, and the
// vectors, which it gathers, 64 columns at a time. Each warp of the other two holds two strips, and
// widens one while the tensor cores work on the other. Results turn through shared memory, so that
// they leave in whole lines.
#pragma once

#include "cuda/hopper.cuh"
#include "gpu/kernels/wide_matmul.cuh"

namespace sparkinfer::gpu {

template <class Format>
class WarpgroupMatmul {
public:
    SI_DEVICE_FN explicit WarpgroupMatmul(const WarpgroupMatmulArgs& args)
        : args_(args),
          product_(args.product),
          matrix_(args.product.product.matrix),
          shared_(*shared_at<WarpgroupShared>(0)) {}

    SI_DEVICE_FN void init_barriers() const {
        constexpr uint32_t kConsumerWarps = kWarpgroupStrips / 2;
        if (const uint32_t i = thread_index(); i < kMostWarpgroupStages) {
            init_barrier(shared_.stage_full + i, kWarpgroupThreads);
            init_barrier(shared_.stage_free + i, kConsumerWarps);
            if (i < 2) init_barrier(shared_.tiles_full + i, kWarpgroupStrips);
            if (i < 2) init_barrier(shared_.tiles_free + i, kConsumerWarps * kLanes);
            order_before_fetch();
        }
    }

    SI_DEVICE_FN void produce() {
        constexpr uint32_t kSweepVectors = kWarpgroupThreads / 8,
                           kSweeps = kWarpgroupVectors / kSweepVectors;
        const uint32_t warp = uniform_warp_index(), vector = thread_index() / 8,
                       piece = thread_index() % 8;
        for_each_item([&](const VectorRun& run, uint32_t row_block) SI_INLINED {
            uint32_t inputs[kSweeps];
            SI_UNROLL
            for (uint32_t i = 0; i < kSweeps; ++i) inputs[i] = run.at(i * kSweepVectors + vector);
            SI_UNROLL
            for (uint32_t& input : inputs) input /= product_.pairs_per_input;
            uint32_t tile = 0;
            for (uint32_t column = 0; column < matrix_.columns; column += kPairColumns) {
                if (column == tile * Format::kColumns) {
                    wait_for_fetch(shared_.tiles_free + tiles_.slot, tiles_.parity ^ 1);
                    for (uint32_t i = 4 * warp; i < 4 * warp + 4; ++i) {
                        const Matrix& side = gated() && i % 2 != 0 ? args_.up : matrix_;
                        const uint32_t strip = lesser(
                            first_strip(row_block, i / 2) + (gated() ? 0 : i % 2), side.strips - 1);
                        fetch<false>(shared_.tiles_full + tiles_.slot, tile_memory(i),
                                     side.strip(strip, run.slab) + tile * Format::kTileBytes,
                                     Format::kTileBytes);
                    }
                    tiles_.advance(2);
                    ++tile;
                }
                wait_for_fetch(shared_.stage_free + stage_.slot, stage_.parity ^ 1);
                uint8_t* to = stage_memory() + vector * 128 + (piece ^ vector % 8) * 16;
                SI_UNROLL
                for (uint32_t i = 0; i < kSweeps; ++i) {
                    if (i * kSweepVectors < run.count) {
                        copy_16_async(
                            to + i * kSweepVectors * 128,
                            product_.product.input.at(inputs[i]) + column * 2 + piece * 16);
                    }
                }
                arrive_after_copies(shared_.stage_full + stage_.slot);
                stage_.advance(args_.stages);
            }
        });
        wait_for_copies();
    }

    SI_DEVICE_FN void consume() {
        const uint32_t warp = uniform_warp_index() - kWarpgroupThreads / kLanes;
        for_each_item([&](const VectorRun& run, uint32_t row_block) SI_INLINED {
            if (run.count <= 32) return multiply<4>(run, row_block, warp);
            if (run.count <= 64) return multiply<8>(run, row_block, warp);
            multiply<16>(run, row_block, warp);
        });
    }

private:
    [[nodiscard]] SI_DEVICE_FN bool gated() const { return args_.up.tiles != nullptr; }
    [[nodiscard]] SI_DEVICE_FN uint32_t first_strip(uint32_t row_block, uint32_t warp) const {
        return (row_block * kWarpgroupStrips / 2 + warp) * (gated() ? 1 : 2);
    }
    [[nodiscard]] SI_DEVICE_FN uint8_t* stage_memory() const {
        return shared_memory() + sizeof(WarpgroupShared) + stage_.slot * kWarpgroupStageBytes;
    }
    [[nodiscard]] SI_DEVICE_FN uint8_t* tile_memory(uint32_t index) const {
        return shared_memory() + sizeof(WarpgroupShared) + args_.stages * kWarpgroupStageBytes +
               (tiles_.slot * kWarpgroupStrips + index) * Format::kTileBytes;
    }

    // Blocks that run together share what they read: a dense product's items go by bands of
    // vectors, and an expert's follow each other.
    template <class Visit>
    SI_DEVICE_FN void for_each_item(const Visit& visit) const {
        const bool routed = product_.map.tile_count != nullptr;
        const uint32_t runs = routed ? load_result(product_.map.tile_count)
                                     : divide_up(product_.rows, args_.run_size);
        const uint32_t band = routed ? 1 : 8;
        for (uint32_t item = block_index().x; item < runs * args_.row_blocks;
             item += grid_size().x) {
            const uint32_t first_run = item / (band * args_.row_blocks) * band,
                           size = lesser(band, runs - first_run);
            const uint32_t within = item - first_run * args_.row_blocks;
            VectorRun run = vector_run(product_, first_run + within % size, args_.run_size);
            run.count = shuffle_bits(run.count, 0);
            run.slab = shuffle_bits(run.slab, 0);
            visit(run, within / size);
        }
    }

    template <uint32_t kGroups>
    SI_DEVICE_FN void multiply(const VectorRun& run, uint32_t row_block, uint32_t warp) {
        uint32_t outputs[(kGroups + 3) / 4];
        SI_UNROLL
        for (uint32_t i = 0; i < kGroups / 4; ++i) outputs[i] = run.at(i * kLanes + lane_index());
        float sums[2][kGroups][4] = {};
        accumulate(sums, warp);
        store(sums, outputs, run.count, first_strip(row_block, warp) * kStripRows, warp);
    }

    template <uint32_t kGroups>
    SI_DEVICE_FN void accumulate(float (&sums)[2][kGroups][4], uint32_t warp) {
        constexpr uint32_t kTileSteps = Format::kColumns / kPairColumns;
        const uint32_t lane = lane_index(), steps = divide_up(matrix_.columns, kPairColumns);
        uint64_t* in_use = nullptr;
        pin(sums[0]);
        pin(sums[1]);
        SI_NO_UNROLL
        for (uint32_t step = 0; step < steps; ++step) {
            if (step % kTileSteps == 0) {
                wait_for_fetch(shared_.tiles_full + tiles_.slot, tiles_.parity);
            }
            uint32_t weights[2][4][4];
            SI_UNROLL
            for (uint32_t side = 0; side < 2; ++side) {
                half_fragments<Format>(tile_memory(2 * warp + side), lane, step % kTileSteps,
                                       weights[side]);
                if (side == 0) wait_for_fetch(shared_.stage_full + stage_.slot, stage_.parity);
                if (side == 0) order_before_fetch();
                begin_products();
                SI_UNROLL
                for (uint32_t i = 0; i < 4; ++i) {
                    start_product(sums[side], weights[side][i],
                                  swizzled_operand(stage_memory()) + 2 * i);
                }
                end_products();
                wait_for_products<1>();
                if (side == 0 && in_use != nullptr && lane == 0) arrive(in_use);
            }
            in_use = shared_.stage_free + stage_.slot;
            stage_.advance(args_.stages);
            if (step % kTileSteps == kTileSteps - 1 || step + 1 == steps) {
                arrive(shared_.tiles_free + tiles_.slot);
                tiles_.advance(2);
            }
        }
        wait_for_products<0>();
        pin(sums[0]);
        pin(sums[1]);
        if (lane == 0) arrive(in_use);
    }

    // Lane l has in outputs[i] the number of vector 32i + l.
    template <uint32_t kGroups>
    SI_DEVICE_FN void store(const float (&sums)[2][kGroups][4],
                            const uint32_t (&outputs)[(kGroups + 3) / 4], uint32_t count,
                            uint32_t first_column, uint32_t warp) const {
        auto& turning = shared_.turning[warp];
        const uint32_t lane = lane_index(), quad = lane % 8, column = first_column + 4 * quad;
        const bool has_columns = column < matrix_.rows && (!gated() || quad < 4);
        SI_UNROLL
        for (uint32_t part = 0; part < kGroups / 2; ++part) {
            if (part * 16 >= count) break;
            uint32_t vectors[4];
            float4 gates[4], residuals[4] = {};
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                vectors[i] = shuffle_bits(outputs[part / 2], part % 2 * 16 + 4 * i + lane / 8);
                if (has_columns && product_.residual.data != nullptr) {
                    residuals[i] =
                        load_result(product_.residual.at<float4>(vectors[i]) + column / 4);
                }
                if (has_columns && product_.gate.data != nullptr) {
                    gates[i] = load_result(product_.gate.at<float4>(vectors[i]) + column / 4);
                }
            }
            sync_warp();
            SI_UNROLL
            for (uint32_t i = 0; i < 8; ++i) {
                float* cell = turning[i / 4 * 8 + lane % 4 * 2 + i % 2] + lane / 4 + i / 2 % 2 * 8;
                const float first = sums[0][2 * part + i / 4][i % 4],
                            second = sums[1][2 * part + i / 4][i % 4];
                cell[0] = gated() ? second * silu(first) : first;
                cell[kStripRows] = second;
            }
            sync_warp();
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                if (!has_columns || part * 16 + 4 * i + lane / 8 >= count) continue;
                float4 four = element<float4>(turning[4 * i + lane / 8], quad);
                if (product_.gate.data != nullptr) {
                    four = {four.x * silu(gates[i].x), four.y * silu(gates[i].y),
                            four.z * silu(gates[i].z), four.w * silu(gates[i].w)};
                }
                four = {four.x + residuals[i].x, four.y + residuals[i].y, four.z + residuals[i].z,
                        four.w + residuals[i].w};
                if (product_.output.kind == SI_VALUE_F16) {
                    product_.output.at<uint2>(vectors[i])[column / 4] = {
                        pack_halves(four.x, four.y), pack_halves(four.z, four.w)};
                } else {
                    product_.output.at<float4>(vectors[i])[column / 4] = four;
                }
            }
        }
    }

    const WarpgroupMatmulArgs& args_;
    const WideMatmulArgs& product_;
    const Matrix& matrix_;
    WarpgroupShared& shared_;
    RingPlace stage_, tiles_;
};

template <class Format>
SI_DEVICE_FN void run_warpgroup_matmul(const WarpgroupMatmulArgs& args) {
    let_next_kernel_start();
    WarpgroupMatmul<Format> block(args);
    block.init_barriers();
    sync_block();
    wait_for_inputs(args.product.header);
    if (uniform_warp_index() < kWarpgroupThreads / kLanes) {
        shrink_registers<40>();
        block.produce();
    } else {
        grow_registers<232>();
        block.consume();
    }
}

#define SI_DEFINE(unused, format)                                                         \
    SI_KERNEL(warpgroup_matmul_##format, WarpgroupMatmulArgs, 3 * kWarpgroupThreads, 1) { \
        run_warpgroup_matmul<Format##format>(args);                                       \
    }
SI_WARPGROUP_FORMATS(SI_DEFINE, )
#undef SI_DEFINE

}  // namespace sparkinfer::gpu
