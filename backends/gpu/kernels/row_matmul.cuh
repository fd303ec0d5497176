// output = W x + bias + residual, or act(gate x, up x), for up to four rows and four projections.
//
// A block takes some strips of one projection, and cuts their tiles into equal runs for its warps;
// gate and up get half of the warps each. Then a thread per output adds the partial sums in order.
// A single row's norm is redone by every block, which saves a launch.
#pragma once

#include "gpu/kernels/norm.cuh"
#include "gpu/kernels/tile_stream.cuh"

namespace sparkinfer::gpu {

// One block's part in a SharePlan. Warp w's partial sums for strip s have the index s + w, counted
// from the side's first.
class StripShare {
public:
    SI_DEVICE_FN StripShare(const SharePlan& plan, uint32_t block)
        : plan_(plan),
          first_strip_(block * plan.block_strips),
          strips_(lesser(plan.block_strips, plan.sides[0].matrix.strips - first_strip_)) {}

    [[nodiscard]] SI_DEVICE_FN bool gated() const { return plan_.gated != 0; }
    // The block's outputs of a row are counted by `local`, in whole warps.
    [[nodiscard]] SI_DEVICE_FN uint32_t output_warps() const {
        return divide_up(strips_, kGatedStrips);
    }
    [[nodiscard]] SI_DEVICE_FN uint32_t column(uint32_t local) const {
        return first_strip_ * kStripRows + local;
    }
    [[nodiscard]] SI_DEVICE_FN bool has_output(uint32_t local) const {
        return local < strips_ * kStripRows && column(local) < plan_.sides[0].matrix.rows;
    }

    [[nodiscard]] SI_DEVICE_FN bool has_run(uint32_t block_warp) const {
        const uint32_t side = side_of(block_warp);
        return (block_warp - side * plan_.side_warps) * plan_.sides[side].run_tiles.value <
               strips_ * plan_.sides[side].strip_tiles.value;
    }

    // With `tiles` counted from slab 0.
    [[nodiscard]] SI_DEVICE_FN Run warp_run(uint32_t block_warp) const {
        const uint32_t side = side_of(block_warp), warp = block_warp - side * plan_.side_warps;
        const NarrowProduct& product = plan_.sides[side];
        const uint32_t length = product.strip_tiles.value, tiles = strips_ * length;
        const uint32_t first = lesser(warp * product.run_tiles.value, tiles),
                       strip = product.strip_tiles.into(first);
        return {&product,
                product.matrix.tiles +
                    uint64_t{first_strip_ * length + first} * product.matrix.tile_bytes,
                lesser(product.run_tiles.value, tiles - first), first - strip * length,
                product.first_partial + strip + warp};
    }

    // An output of one side, after the multiplication and a block synchronisation.
    template <uint32_t kRows = 1>
    [[nodiscard]] SI_DEVICE_FN float result(uint32_t side, uint32_t local, uint32_t row = 0) const {
        const NarrowProduct& product = plan_.sides[side];
        const uint32_t strip = local / kStripRows, length = product.strip_tiles.value;
        const uint32_t first = product.run_tiles.into(strip * length),
                       count = product.run_tiles.into(strip * length + length - 1) + 1 - first;
        const float4* partials =
            partial_sum(plan_.layout, (product.first_partial + strip + first) * kRows + row) +
            local % kStripRows;
        float4 totals{};
        SI_NO_UNROLL
        for (uint32_t done = 0; done < count; done += 4) {
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                if (done + i < count) totals = totals + partials[(done + i) * kRows * kStripRows];
            }
        }
        return add_chains(totals);
    }

    SI_DEVICE_FN void stage_inputs(uint32_t first_row, uint32_t rows) const {
        stage_vectors(plan_.sides[0], first_row, rows);
        if (plan_.sides[1].staged != plan_.sides[0].staged)
            stage_vectors(plan_.sides[1], first_row, rows);
    }

private:
    [[nodiscard]] SI_DEVICE_FN uint32_t side_of(uint32_t block_warp) const {
        return gated() && block_warp >= plan_.side_warps ? 1 : 0;
    }

    const SharePlan& plan_;
    const uint32_t first_strip_, strips_;
};

template <bool kCommon, uint32_t kRows = 1, uint32_t kStripTiles = 0>
SI_DEVICE_FN void run_row_matmul(const NarrowMatmulArgs& args) {
    let_next_kernel_start();
    const uint32_t block = block_index().x;
    const uint32_t rows = kRows <= 2 ? kRows : args.rows;
    if (block >= args.first_blocks[SI_MAX_PROJECTIONS]) {
        const bool stores_norm =
            kRows == 1 && block == args.first_blocks[SI_MAX_PROJECTIONS] &&
            (args.norm.output.data != nullptr || args.norm.packed.data != nullptr);
        return stores_norm ? store_norm(args.header, args.norm, 0, narrow_shared().warp_sums)
                           : wait_for_inputs(args.header);
    }
    uint32_t which = 0;
    SI_UNROLL
    for (uint32_t i = 1; i < SI_MAX_PROJECTIONS; ++i) {
        which = block >= args.first_blocks[i] ? i : which;
    }
    const NarrowProjection& projection = args.projections[which];
    const SharePlan& plan = projection.share;
    const uint32_t warp = uniform_warp_index();

    const StripShare share(plan, block - args.first_blocks[which]);
    const Run run = share.warp_run(warp);
    TileStream<kCommon, kRows, kStripTiles> stream(plan.layout, warp);
    if (!kCommon) stage_codebooks(plan.sides[0], plan.sides[1]);
    constexpr uint32_t kFillingWarps = 4;
    sync_block();
    if (warp >= kFillingWarps && run.count != 0 && share.has_run(warp - kFillingWarps)) {
        follow_warp(warp - kFillingWarps);
    }
    stream.request(run);
    const auto prefetch = [&] {
        const uint32_t depth = plan.layout.depth, bytes = run.product->matrix.tile_bytes;
        if (run.count > depth) prefetch_to_l2(run.tiles + depth * bytes, bytes);
    };
    const auto inputs_requested = [&] {
        if (args.prefetches_early == 0) prefetch();
    };
    if (args.prefetches_early != 0) prefetch();

    // With several rows, the block's warps take the rows' outputs in turn.
    const uint32_t output_warps = share.output_warps();
    const auto row_of = [&](uint32_t turn) { return kRows == 1 ? 0 : turn / output_warps; };
    const auto local_of = [&](uint32_t turn) {
        return (turn - row_of(turn) * output_warps) * kLanes + lane_index();
    };
    const auto residual_of = [&](uint32_t turn) {
        return projection.residual.data != nullptr && row_of(turn) < rows &&
                       share.has_output(local_of(turn))
                   ? load_result(projection.residual.at<float>(row_of(turn)) +
                                 share.column(local_of(turn)))
                   : kNoAddend;
    };
    float residual = kNoAddend;
    if (kRows == 1 && args.norm.weight != nullptr) {
        const bool packed = plan.sides[0].input.kind == SI_VALUE_Q8;
        uint8_t* staged = shared_memory() + plan.sides[0].staged;
        fused_norm(args.header, args.norm, 0, narrow_shared().warp_sums, inputs_requested,
                   [&](uint32_t octet, const Octet& values) {
                       packed ? store_q8_octet(staged, octet, values)
                              : store_f32_octet(staged, octet, values);
                   });
    } else {
        wait_for_inputs(args.header);
        share.stage_inputs(0, rows);
        residual = residual_of(warp);
        wait_for_copies();
        inputs_requested();
    }
    sync_block();
    stream.multiply(run);
    sync_block();

    SI_NO_UNROLL
    for (uint32_t turn = warp; turn < (kRows == 1 ? warp + 1 : rows * output_warps);
         turn += kNarrowWarps) {
        const uint32_t row = row_of(turn), local = local_of(turn);
        if (turn != warp) residual = residual_of(turn);
        if (!share.has_output(local)) continue;
        const auto biased = [&](uint32_t side) {
            const float* bias = plan.sides[side].bias;
            return share.result<kRows>(side, local, row) +
                   (bias != nullptr ? bias[share.column(local)] : kNoAddend);
        };
        const float value =
            share.gated() ? activate<kCommon>(args.activation, biased(0), biased(1)) : biased(0);
        store_by_lane(projection.output.kind, projection.output.at(row), share.column(local),
                      residual + value);
    }
}

}  // namespace sparkinfer::gpu
