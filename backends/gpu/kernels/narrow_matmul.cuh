// output = W x + bias + residual, or act(gate x, up x), for up to 16 rows and four projections.
//
// A block takes some strips of one projection, and cuts their tiles into equal runs for its warps;
// gate and up get half of the warps each. Then a thread per output adds the partial sums in order.
// A single row's norm is redone by every block, which saves a launch.
#pragma once

#include "gpu/kernels/narrow_engine.cuh"
#include "gpu/kernels/norm.cuh"

namespace sparkinfer::gpu {

// One block's part in a SharePlan. Warp w's partial sums for strip s have the index s + w, counted
// from the side's first.
class StripShare {
public:
    SI_DEVICE_FN StripShare(const SharePlan& plan, uint32_t block, uint32_t rows)
        : plan_(plan),
          first_strip_(block * plan.block_strips),
          strips_(lesser(plan.block_strips, plan.sides[0].matrix.strips - first_strip_)),
          rows_(rows) {}

    [[nodiscard]] SI_DEVICE_FN bool gated() const { return plan_.gated != 0; }
    // This thread's output, if it has one.
    [[nodiscard]] SI_DEVICE_FN uint32_t column() const {
        return first_strip_ * kStripRows + thread_index();
    }
    [[nodiscard]] SI_DEVICE_FN bool has_output() const {
        return thread_index() < strips_ * kStripRows && column() < plan_.sides[0].matrix.rows;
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
                lesser(product.run_tiles.value, tiles - first),
                first - strip * length,
                (product.first_partial + strip + warp) * rows_,
                row_mask(rows_)};
    }

    // This thread's output of one side, after the multiplication and a block synchronisation.
    [[nodiscard]] SI_DEVICE_FN float result(uint32_t side, uint32_t row) const {
        const NarrowProduct& product = plan_.sides[side];
        const uint32_t strip = thread_index() / kStripRows, length = product.strip_tiles.value;
        const uint32_t first = product.run_tiles.into(strip * length),
                       count = product.run_tiles.into(strip * length + length - 1) + 1 - first;
        const float* partials =
            partial_sums(plan_.layout, (product.first_partial + strip + first) * rows_ + row) +
            thread_index() % kStripRows;
        float sums[4] = {};
        SI_UNROLL
        for (uint32_t i = 0; i < kNarrowWarps; ++i) {
            if (i == kNarrowWarps / 2 && count <= i) break;
            if (i < count) sums[i % 4] += partials[i * rows_ * kStripRows];
        }
        return (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }

    SI_DEVICE_FN void stage_inputs(uint32_t first_row, uint32_t count, uint32_t place) const {
        stage_vectors(plan_.sides[0], first_row + place, count, place);
        if (plan_.sides[1].staged != plan_.sides[0].staged) {
            stage_vectors(plan_.sides[1], first_row + place, count, place);
        }
    }

private:
    [[nodiscard]] SI_DEVICE_FN uint32_t side_of(uint32_t block_warp) const {
        return gated() && block_warp >= plan_.side_warps ? 1 : 0;
    }

    const SharePlan& plan_;
    const uint32_t first_strip_, strips_, rows_;
};

template <bool kOneRow, bool kCommon = false, uint32_t kStripTiles = 0>
SI_DEVICE_FN void run_narrow_matmul(const NarrowMatmulArgs& args) {
    let_next_kernel_start();
    const uint32_t block = block_index().x;
    if (block >= args.first_blocks[SI_MAX_PROJECTIONS]) {
        const bool stores_norm =
            kOneRow && block == args.first_blocks[SI_MAX_PROJECTIONS] &&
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
    const uint32_t rows = kOneRow ? 1 : args.rows.count, first_row = kOneRow ? 0 : args.rows.first,
                   warp = uniform_warp_index();

    const StripShare share(plan, block - args.first_blocks[which], rows);
    const Run run = share.warp_run(warp);
    TileStream<kOneRow, kCommon, kStripTiles> stream(plan.layout, warp);
    if (kOneRow) {
        constexpr uint32_t kFillingWarps = 4;
        sync_block();
        if (warp >= kFillingWarps && run.count != 0 && share.has_run(warp - kFillingWarps)) {
            follow_warp(warp - kFillingWarps);
        }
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

    const auto residual_of = [&](uint32_t row) {
        return projection.residual.data != nullptr && share.has_output()
                   ? load_result(projection.residual.at<float>(first_row + row) + share.column())
                   : 0;
    };
    float residual = 0;
    if (kOneRow && args.norm.weight != nullptr) {
        const bool packed = plan.sides[0].input.kind == SI_VALUE_Q8;
        uint8_t* staged = shared_memory() + plan.sides[0].staged;
        fused_norm(args.header, args.norm, 0, narrow_shared().warp_sums, inputs_requested,
                   [&](uint32_t octet, const Octet& values) {
                       packed ? store_q8_octet(staged, octet, values)
                              : store_f32_octet(staged, octet, values);
                   });
    } else {
        wait_for_inputs(args.header);
        share.stage_inputs(first_row, rows, 0);
        residual = residual_of(0);
        wait_for_copies();
        inputs_requested();
    }
    sync_block();
    stream.template multiply<kCommon && !kOneRow>(run, rows);
    sync_block();

    if (!share.has_output()) return;
    const auto biased = [&](uint32_t side, uint32_t row) {
        return share.result(side, row) +
               (plan.sides[side].bias != nullptr ? plan.sides[side].bias[share.column()] : 0);
    };
    for (uint32_t row = 0; row < rows; ++row) {
        const float value =
            residual + (share.gated() ? activate(kCommon ? si_activation{} : args.activation,
                                                 biased(0, row), biased(1, row))
                                      : biased(0, row));
        if (row + 1 < rows) residual = residual_of(row + 1);
        store_by_lane(projection.output.kind, projection.output.at(first_row + row), share.column(),
                      value);
    }
}

}  // namespace sparkinfer::gpu
