// Y^T = W X^T on Hopper. Weights are widened in registers as the A operand; vectors are B.
//
// A block stays on its processor and takes items in turn: 16 strips (or 8 of a gate and 8 of its
// up) by up to 128 vectors. One warpgroup fetches ahead, across items: tiles in bulk, and the
// vectors, which it gathers, 64 columns at a time. Each warp of the other two holds two strips, and
// widens one while the tensor cores work on the other. Results turn through shared memory, so that
// they leave in whole lines.
//
// A run of up to 32 vectors is bound by reading the weights. Its stages hold a whole tile's
// columns, so that the warps meet once a tile, and its tiles are called into L2 one ahead.
//
// A product with too few items for the device is also cut into parts along its columns.
#define SI_FAMILY warpgroup_matmul

#include "cuda/hopper.cuh"
#include "gpu/kernels/activations.cuh"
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
        for_each_item([&](const Item& item, const Item& next) SI_INLINED {
            item.run.count <= kShortRun ? fetch_item<kShortRun, kTileSteps>(item, next)
                                        : fetch_item<kWarpgroupVectors, 1>(item, next);
        });
        wait_for_copies();
    }

    SI_DEVICE_FN void consume() {
        const uint32_t warp = uniform_warp_index() - kWarpgroupThreads / kLanes;
        for_each_item([&](const Item& item, const Item&) SI_INLINED {
            if (item.run.count <= kShortRun) return multiply<4>(item.run, item.row_block, warp);
            if (item.run.count <= 64) return multiply<8>(item.run, item.row_block, warp);
            multiply<16>(item.run, item.row_block, warp);
        });
    }

private:
    static constexpr uint32_t kTileSteps = Format::kColumns / kPairColumns, kShortRun = 32;
    static constexpr uint32_t kFixedBytes =
        sizeof(WarpgroupShared) + warpgroup_codebook_bytes(Format::kType);

    struct Item {
        VectorRun run;
        uint32_t row_block;
    };

    [[nodiscard]] SI_DEVICE_FN bool gated() const { return args_.up.tiles != nullptr; }
    // Tiles and columns count from the start of this block's part.
    [[nodiscard]] SI_DEVICE_FN uint32_t first_tile() const {
        return block_index().y * args_.part_tiles;
    }
    [[nodiscard]] SI_DEVICE_FN uint32_t tiles() const {
        return lesser(args_.part_tiles, matrix_.strip_tiles - first_tile());
    }
    [[nodiscard]] SI_DEVICE_FN uint32_t columns() const {
        return lesser(args_.part_tiles * Format::kColumns,
                      matrix_.columns - first_tile() * Format::kColumns);
    }
    [[nodiscard]] SI_DEVICE_FN uint32_t first_strip(uint32_t row_block, uint32_t warp) const {
        return (row_block * kWarpgroupStrips / 2 + warp) * (gated() ? 1 : 2);
    }
    [[nodiscard]] SI_DEVICE_FN uint8_t* stage_memory() const {
        return shared_memory() + kFixedBytes + stage_.slot * kWarpgroupStageBytes;
    }
    [[nodiscard]] SI_DEVICE_FN uint8_t* tile_memory(uint32_t index) const {
        return shared_memory() + kFixedBytes + args_.stages * kWarpgroupStageBytes +
               (tiles_.slot * kWarpgroupStrips + index) * Format::kTileBytes;
    }

    // It takes only matrices whose factor is 1, since the loop has no register to spare.
    SI_DEVICE_FN void widen(uint32_t warp, uint32_t side, uint32_t step,
                            uint32_t (&weights)[4][4]) const {
        const uint8_t* tile = tile_memory(2 * warp + side);
        const uint8_t* codebook = shared_memory() + sizeof(WarpgroupShared);
        if constexpr (Format::kType == SI_TYPE_IQ1_S) {
            ternary_fragments(tile, codebook, lane_index(), step, 1, weights);
        } else {
            half_fragments<Format>(tile, codebook, lane_index(), step, 1, weights);
        }
    }

    // Blocks that run together share what they read: a dense product's items go by bands of
    // vectors, and an expert's follow each other. The last item is its own next.
    template <class Visit>
    SI_DEVICE_FN void for_each_item(const Visit& visit) const {
        constexpr uint32_t kBand = 8;
        const bool routed = product_.map.tile_count != nullptr;
        const uint32_t runs = routed ? load_result(product_.map.tile_count)
                                     : divide_up(product_.rows, args_.run_size),
                       items = runs * args_.row_blocks, stride = grid_size().x;
        const auto item_at = [&](uint32_t index) SI_INLINED -> Item {
            if (routed) {
                const ExpertTile& tile = product_.map.tiles[index / args_.row_blocks];
                return {{product_.map.pairs, load_result(&tile.expert), load_result(&tile.first),
                         load_result(&tile.count)},
                        index % args_.row_blocks};
            }
            const uint32_t first_run = index / (kBand * args_.row_blocks) * kBand,
                           size = lesser(kBand, runs - first_run),
                           within = index - first_run * args_.row_blocks;
            return {dense_run(product_, first_run + within % size, args_.run_size), within / size};
        };
        if (block_index().x >= items) return;
        Item next = item_at(block_index().x);
        for (uint32_t index = block_index().x; index < items; index += stride) {
            Item item = next;
            item.run.count = shuffle_bits(item.run.count, 0);
            item.run.slab = shuffle_bits(item.run.slab, 0);
            if (index + stride < items) next = item_at(index + stride);
            visit(item, next);
        }
    }

    [[nodiscard]] SI_DEVICE_FN const uint8_t* tile_of(const Item& item, uint32_t index,
                                                      uint32_t tile) const {
        const Matrix& side = gated() && index % 2 != 0 ? args_.up : matrix_;
        const uint32_t strip = first_strip(item.row_block, index / 2) + (gated() ? 0 : index % 2);
        return side.strip(lesser(strip, side.strips - 1), item.run.slab) +
               (first_tile() + tile) * Format::kTileBytes;
    }

    // A stage takes kSteps steps of kVectors vectors.
    template <uint32_t kVectors, uint32_t kSteps>
    SI_DEVICE_FN void fetch_item(const Item& item, const Item& next) {
        constexpr uint32_t kSweepVectors = kWarpgroupThreads / 8,
                           kSweeps = kVectors / kSweepVectors;
        const uint32_t warp = uniform_warp_index(), vector = thread_index() / 8,
                       piece = thread_index() % 8;
        uint32_t inputs[kSweeps];
        SI_UNROLL
        for (uint32_t i = 0; i < kSweeps; ++i) inputs[i] = item.run.at(i * kSweepVectors + vector);
        for (uint32_t column = 0; column < columns(); column += kSteps * kPairColumns) {
            if (column % Format::kColumns == 0) {
                const uint32_t tile = column / Format::kColumns;
                wait_for_fetch(shared_.tiles_free + tiles_.slot, tiles_.parity ^ 1);
                for (uint32_t i = 4 * warp; i < 4 * warp + 4; ++i) {
                    fetch<false>(shared_.tiles_full + tiles_.slot, tile_memory(i),
                                 tile_of(item, i, tile), Format::kTileBytes);
                }
                tiles_.advance(2);
                if (kVectors == kShortRun && lane_index() < 4) {
                    const uint32_t i = 4 * warp + lane_index();
                    start_prefetch(
                        tile + 1 < tiles() ? tile_of(item, i, tile + 1) : tile_of(next, i, 0),
                        Format::kTileBytes);
                }
                sync_warp();
            }
            if (column == 0) {
                SI_UNROLL
                for (uint32_t& input : inputs) input /= product_.pairs_per_input;
            }
            wait_for_fetch(shared_.stage_free + stage_.slot, stage_.parity ^ 1);
            uint8_t* to = stage_memory() + vector * 128 + (piece ^ vector % 8) * 16;
            SI_UNROLL
            for (uint32_t i = 0; i < kSteps * kSweeps; ++i) {
                if (i % kSweeps * kSweepVectors >= item.run.count) continue;
                copy_16_async(to + i * kSweepVectors * 128,
                              product_.product.input.at(inputs[i % kSweeps]) +
                                  (first_tile() * Format::kColumns + column) * 2 +
                                  i / kSweeps * 128 + piece * 16);
            }
            arrive_after_copies(shared_.stage_full + stage_.slot);
            stage_.advance(args_.stages);
        }
    }

    template <uint32_t kGroups>
    SI_DEVICE_FN void multiply(const VectorRun& run, uint32_t row_block, uint32_t warp) {
        uint32_t outputs[(kGroups + 3) / 4];
        SI_UNROLL
        for (uint32_t i = 0; i < kGroups / 4; ++i) outputs[i] = run.at(i * kLanes + lane_index());
        float sums[2][kGroups][4] = {};
        const uint32_t in_use = accumulate(sums, warp);
        // The scales arrive while the last products run.
        float scales[kGroups / 4];
        SI_UNROLL
        for (uint32_t i = 0; i < kGroups / 4; ++i) {
            const uint32_t input = outputs[i] / product_.pairs_per_input;
            scales[i] = load_result(scale_of(product_.product.input, input));
            outputs[i] += block_index().y * product_.rows;
        }
        wait_for_products<0>();
        pin(sums[0]);
        pin(sums[1]);
        if (lane_index() == 0) arrive(shared_.stage_free + in_use);
        apply_scales(sums, scales);
        with_finish(product_, gated(), [&](auto finish) SI_INLINED {
            store<finish.value>(sums, outputs, run.count, first_strip(row_block, warp) * kStripRows,
                                warp);
        });
    }

    // Both forms leave their last products running, and return the stage that those read.
    SI_DEVICE_FN uint32_t accumulate(float (&sums)[2][kShortRun / 8][4], uint32_t warp) {
        const uint32_t lane = lane_index();
        uint32_t in_use = 0;
        pin(sums[0]);
        pin(sums[1]);
        SI_NO_UNROLL
        for (uint32_t tile = 0; tile < tiles(); ++tile) {
            wait_for_fetch(shared_.stage_full + stage_.slot, stage_.parity);
            order_before_fetch();
            wait_for_fetch(shared_.tiles_full + tiles_.slot, tiles_.parity);
            const uint64_t vectors = swizzled_operand(stage_memory());
            SI_UNROLL
            for (uint32_t turn = 0; turn < 2 * kTileSteps; ++turn) {
                const uint32_t step = turn / 2, side = turn % 2;
                uint32_t weights[4][4];
                widen(warp, side, step, weights);
                if (turn == 2 * kTileSteps - 1) arrive(shared_.tiles_free + tiles_.slot);
                begin_products();
                SI_UNROLL
                for (uint32_t i = 0; i < 4; ++i) {
                    start_product(sums[side], weights[i], vectors + step * kShortRun * 8 + 2 * i);
                }
                end_products();
                wait_for_products<1>();
                if (turn == 0 && tile != 0 && lane == 0) arrive(shared_.stage_free + in_use);
            }
            in_use = stage_.slot;
            stage_.advance(args_.stages);
            tiles_.advance(2);
        }
        return in_use;
    }

    template <uint32_t kGroups>
    SI_DEVICE_FN uint32_t accumulate(float (&sums)[2][kGroups][4], uint32_t warp) {
        const uint32_t lane = lane_index(), steps = divide_up(columns(), kPairColumns);
        uint32_t in_use = 0;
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
                widen(warp, side, step % kTileSteps, weights[side]);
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
                if (side == 0 && step != 0 && lane == 0) arrive(shared_.stage_free + in_use);
            }
            in_use = stage_.slot;
            stage_.advance(args_.stages);
            if (step % kTileSteps == kTileSteps - 1 || step + 1 == steps) {
                arrive(shared_.tiles_free + tiles_.slot);
                tiles_.advance(2);
            }
        }
        return in_use;
    }

    // They are nearly always 1, so they are kept out of the stores' way.
    template <uint32_t kGroups>
    static SI_DEVICE_FN void apply_scales(float (&sums)[2][kGroups][4],
                                          const float (&scales)[kGroups / 4]) {
        bool is_scaled = false;
        SI_UNROLL
        for (const float scale : scales) is_scaled |= scale != 1;
        if (lanes_where(is_scaled) == 0) return;
        scale_sums(sums[0], scales);
        scale_sums(sums[1], scales);
    }

    // Lane l has in outputs[i] the number of vector 32i + l. A batch is 16 vectors.
    template <Finish kFinish, uint32_t kGroups>
    SI_DEVICE_FN void store(const float (&sums)[2][kGroups][4],
                            const uint32_t (&outputs)[(kGroups + 3) / 4], uint32_t count,
                            uint32_t first_column, uint32_t warp) const {
        auto& turning = shared_.turning[warp];
        // SwiGLU is done before the turn, where every lane has work. It leaves one strip of the
        // two.
        constexpr uint32_t kQuads = kFinish == Finish::kSwigluHalves ? 4 : 8,
                           kSweeps = 16 * kQuads / kLanes;
        const bool swiglu = kFinish == Finish::kSwigluHalves ||
                            (kFinish == Finish::kAny && gated() && is_swiglu(product_.activation));
        const uint32_t lane = lane_index(), quad = first_column / 4 + lane % kQuads;
        const bool has_columns =
            4 * quad < matrix_.rows && (kFinish != Finish::kAny || !gated() || lane % kQuads < 4);
        const auto row_of = [&](uint32_t sweep) { return (sweep * kLanes + lane) / kQuads; };
        SI_UNROLL
        for (uint32_t batch = 0; batch < kGroups / 2; ++batch) {
            if (batch * 16 >= count) break;
            const auto vector_of = [&](uint32_t sweep) {
                return shuffle_bits(outputs[batch / 2], batch % 2 * 16 + row_of(sweep));
            };
            uint32_t vectors[kSweeps];
            float4 residuals[kSweeps] = {};
            SI_UNROLL
            for (uint32_t i = 0; kFinish != Finish::kAny && i < kSweeps; ++i) {
                vectors[i] = vector_of(i);
                if (kFinish == Finish::kFloats && has_columns && product_.residual.data != nullptr)
                    residuals[i] = load_result(product_.residual.at<float4>(vectors[i]) + quad);
            }
            sync_warp();
            SI_UNROLL
            for (uint32_t i = 0; i < 8; ++i) {
                float* cell = turning[i / 4 * 8 + lane % 4 * 2 + i % 2] + lane / 4 + i / 2 % 2 * 8;
                const float first = sums[0][2 * batch + i / 4][i % 4],
                            second = sums[1][2 * batch + i / 4][i % 4];
                cell[0] = swiglu ? second * silu(first) : first;
                if (kFinish != Finish::kSwigluHalves) cell[kStripRows] = second;
            }
            sync_warp();
            const auto is_stored = [&](uint32_t sweep) {
                return has_columns && batch * 16 + row_of(sweep) < count;
            };
            if constexpr (kFinish == Finish::kAny) {
                SI_NO_UNROLL
                for (uint32_t i = 0; i < kSweeps; ++i) {
                    const uint32_t vector = vector_of(i);
                    if (is_stored(i)) store_any(turning[row_of(i)], vector, quad, swiglu);
                }
            } else {
                SI_UNROLL
                for (uint32_t i = 0; i < kSweeps; ++i) {
                    if (!is_stored(i)) continue;
                    const float4 four = element<float4>(turning[row_of(i)], lane % kQuads);
                    if constexpr (kFinish == Finish::kFloats) {
                        product_.output.at<float4>(vectors[i])[quad] = four + residuals[i];
                    } else {
                        store_halves(product_.output, vectors[i], quad, four);
                    }
                }
            }
        }
    }

    SI_DEVICE_FN void store_any(const float* turned, uint32_t vector, uint32_t quad,
                                bool is_activated) const {
        const auto load = [&](const Vectors& from) {
            return from.data != nullptr ? load_result(from.at<float4>(vector) + quad) : float4{};
        };
        const float4 gate = load(product_.gate), residual = load(product_.residual);
        float4 four = element<float4>(turned, lane_index() % 8);
        if (gated() ? !is_activated : product_.gate.data != nullptr) {
            four = activate(product_.activation, gated() ? four : gate,
                            gated() ? element<float4>(turned, lane_index() % 8 + 4) : four);
        }
        store_quad(product_.output, vector, quad, four + residual);
    }

    const WarpgroupMatmulArgs& args_;
    const WideMatmulArgs& product_;
    const Matrix& matrix_;
    WarpgroupShared& shared_;
    RingPlace stage_, tiles_;
};

template <class Format>
SI_DEVICE_FN void run_warpgroup_matmul(const WarpgroupMatmulArgs& args) {
    WarpgroupMatmul<Format> block(args);
    block.init_barriers();
    uint8_t* codebook = shared_memory() + sizeof(WarpgroupShared);
    Format::kType == SI_TYPE_IQ1_S ? stage_ternary_halves(codebook)
                                   : stage_codebook(Format::kType, codebook);
    sync_block();
    const Turn turn(args.product.header, args.product.follows);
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
