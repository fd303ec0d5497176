// Routed experts for up to 16 rows. An expert that several rows chose is read once, on behalf of
// the first (row, slot) pair that names it. For a single row every block routes for itself.
//
// The up kernel lets its successor start only after its own wait. The routes are therefore final
// when the down kernel starts, and that one requests its weights while the up kernel still runs.
#pragma once

#include "gpu/kernels/narrow_matmul.cuh"
#include "gpu/kernels/routing.cuh"

namespace sparkinfer::gpu {

// Synchronises the block. A single row's routes have no weights yet.
template <bool kOneRow, bool kCommon>
SI_DEVICE_FN const Route* gather_routes(const Routing& routing, RowRange rows) {
    RoutingShared& shared = shared_at<ExpertShared>(0)->routing;
    if constexpr (kOneRow) {
        choose_experts<kNarrowThreads, kCommon>(routing, 0, shared);
    } else {
        if (thread_index() < rows.count * routing.routes.width) {
            shared.routes[thread_index()] =
                load_route(routing.routes.at<Route>(rows.first) + thread_index());
        }
        sync_block();
    }
    return shared.routes;
}

// The rows that chose a pair's expert, and in which slots; none unless the pair is the first.
struct Sharers {
    uint32_t rows;
    uint64_t slots;
};

// By a whole warp, a lane per row.
template <bool kOneRow>
SI_DEVICE_FN Sharers find_sharers(const Route* routes, uint32_t pair, uint32_t rows,
                                  uint32_t slots) {
    if constexpr (kOneRow) return {1, pair};
    const uint32_t row = lane_index();
    uint32_t found = slots;
    for (uint32_t slot = 0; slot < slots && row < rows; ++slot) {
        found = routes[row * slots + slot].expert == routes[pair].expert ? slot : found;
    }
    const uint32_t sharing = lanes_where(found < slots),
                   field = found < slots ? found << (row % 8 * 4) : 0;
    if (lowest_bit(sharing) != pair / slots) return {};
    return {sharing, warp_add_unsigned(row < 8 ? field : 0) |
                         uint64_t{warp_add_unsigned(row < 8 ? 0 : field)} << 32};
}

// Memory idles while the router runs, so a warp of each waiting block brings the next layer's
// weights into L2. It goes slowly enough that the router's own loads meet no queue.
SI_DEVICE_FN void look_ahead(const NarrowExpertUpArgs& args) {
    constexpr uint32_t kPauseCycles = 300;
    SI_NO_UNROLL
    for (uint32_t i = block_index().x; i < args.ahead[0].count + args.ahead[1].count;
         i += grid_size().x) {
        const bool second = i >= args.ahead[0].count;
        const Ranges& ranges = args.ahead[second ? 1 : 0];
        prefetch_to_l2(ranges.first + (i - (second ? args.ahead[0].count : 0)) * ranges.stride,
                       ranges.bytes);
        spin_cycles(kPauseCycles);
    }
}

// output[pair] = act(gate x, up x). A block takes some strips for one pair.
template <bool kOneRow, bool kCommon = false>
SI_DEVICE_FN void run_expert_up(const NarrowExpertUpArgs& args) {
    const uint32_t pair = args.pair_blocks.into(block_index().x), warp = uniform_warp_index();
    const uint32_t rows = kOneRow ? 1 : args.rows.count, slots = args.routing.routes.width;
    const StripShare share(args.share, block_index().x - pair * args.pair_blocks.value, rows);
    Run run = share.warp_run(warp);
    TileStream<kOneRow, kCommon> stream(args.share.layout, warp);
    if (kOneRow && !kCommon && warp == 0) prefetch_bias(args.routing);
    if (kOneRow && warp == kNarrowWarps - 1) look_ahead(args);
    wait_for_inputs(args.header);
    let_next_kernel_start();
    if (pair >= rows * slots) return keep_place();

    // Before the weights, or it would queue behind them.
    if (kOneRow) share.stage_inputs(0, 1, 0);
    const Route* routes = gather_routes<kOneRow, kCommon>(args.routing, args.rows);
    const Sharers sharers = find_sharers<kOneRow>(routes, pair, rows, slots);
    if (sharers.rows == 0) return;
    run.tiles += routes[pair].expert * run.product->matrix.slab_bytes();
    run.rows = sharers.rows;
    stream.request(run);
    for (uint32_t left = sharers.rows; !kOneRow && left != 0; left &= left - 1) {
        share.stage_inputs(args.rows.first, 1, lowest_bit(left));
    }
    wait_for_copies();
    sync_block();
    stream.multiply(run, rows);
    sync_block();

    if (!share.has_output()) return;
    for (uint32_t left = sharers.rows; left != 0; left &= left - 1) {
        const uint32_t row = kOneRow ? 0 : lowest_bit(left);
        const uint32_t vector = (args.rows.first + row) * slots +
                                (static_cast<uint32_t>(sharers.slots >> (4 * row)) & 15);
        store_by_lane(args.output.kind, args.output.at(vector), share.column(),
                      activate(kCommon ? si_activation{} : args.activation, share.result(0, row),
                               share.result(1, row)));
    }
}

// output = residual + sum of weight * (down[expert] x[pair]) + sigmoid(gate) * (shared x).
// A block takes one strip of every expert, a warp each, and adds them in slot order.
template <bool kOneRow, bool kCommon = false>
SI_DEVICE_FN void run_expert_down(const NarrowExpertDownArgs& args) {
    let_next_kernel_start();
    if (block_index().x >= args.routed.matrix.strips) return wait_for_inputs(args.header);
    const NarrowLayout& layout = args.layout;
    const uint32_t rows = kOneRow ? 1 : args.rows.count, slots = args.routing.routes.width,
                   pairs = rows * slots;
    const bool has_shared = args.shared.matrix.tiles != nullptr;
    uint32_t job = uniform_warp_index();
    const uint32_t jobs =
        job < layout.warps ? (pairs + (has_shared ? 1 : 0)) << args.piece_shift : 0;
    TileStream<kOneRow, kCommon> stream(layout, job);
    const Route* routes = gather_routes<kOneRow, kCommon>(args.routing, args.rows);

    const auto job_run = [&]() -> Run {
        const uint32_t pair = job >> args.piece_shift, piece = job - (pair << args.piece_shift);
        const NarrowProduct& product = pair < pairs ? args.routed : args.shared;
        const Matrix& matrix = product.matrix;
        const uint32_t first = piece * matrix.strip_tiles >> args.piece_shift,
                       end = (piece + 1) * matrix.strip_tiles >> args.piece_shift;
        const uint8_t* tiles =
            matrix.strip(block_index().x, pair < pairs ? routes[pair].expert : 0) +
            first * matrix.tile_bytes;
        if (pair == pairs) {
            return {&product,      tiles, end - first, first, piece * (pairs + rows) + pairs,
                    row_mask(rows)};
        }
        const Sharers sharers = find_sharers<kOneRow>(routes, pair, rows, slots);
        return {&product,
                tiles,
                sharers.rows != 0 ? end - first : 0,
                first,
                piece * (pairs + rows),
                sharers.rows,
                slots,
                sharers.slots};
    };
    Run run{};
    // Fewer than elsewhere, since the up kernel's weights are needed first.
    constexpr uint32_t kFillingWarps = 3;
    if (kOneRow && job < jobs && job >= kFillingWarps) follow_warp(job - kFillingWarps);
    if (job < jobs) stream.request(run = job_run());
    if (kOneRow && warp_index() == kNarrowWarps - 1) {
        weigh_routes<kCommon>(args.routing, 0, shared_at<ExpertShared>(0)->routing);
    }

    const uint32_t row = thread_index() / kStripRows, local = thread_index() % kStripRows,
                   column = block_index().x * kStripRows + local;
    const bool has_output = row < rows && column < args.routed.matrix.rows;
    wait_for_inputs(args.header);
    stage_vectors(args.routed, args.rows.first * slots, pairs, 0);
    if (has_shared) stage_vectors(args.shared, args.rows.first, rows, 0);
    float residual = 0, gate = 0;
    const auto load_addends = [&] {
        if (has_output && args.residual.data != nullptr) {
            residual = load_result(args.residual.at<float>(args.rows.first + row) + column);
        }
        if (has_output && args.shared_gate.data != nullptr) {
            gate = load_result(args.shared_gate.at<float>(args.rows.first + row));
        }
    };
    // Where other waves hide the latency, the registers are worth more.
    if (kCopyStages > 1) load_addends();
    wait_for_copies();
    sync_block();
    while (job < jobs) {
        stream.multiply(run, 0);
        job += layout.warps;
        if (job >= jobs) break;
        // Where all warps have rings, a single row can only have the shared expert left. Saying so
        // saves registers.
        const Matrix& shared = args.shared.matrix;
        run =
            kOneRow && kCopyStages > 1
                ? Run{&args.shared, shared.strip(block_index().x), shared.strip_tiles, 0, pairs, 1}
                : job_run();
        stream.request(run);
    }
    sync_block();

    if (!has_output) return;
    if (kCopyStages == 1) load_addends();
    const auto result = [&](uint32_t vector) {
        return partial_sums(layout, vector)[local] +
               (args.piece_shift != 0 ? partial_sums(layout, pairs + rows + vector)[local] : 0);
    };
    float sum = 0;
    SI_UNROLL
    for (uint32_t slot = 0; slot < kMaxSlots; ++slot) {
        if (slot == kMaxSlots / 2 && slots <= slot) break;
        const uint32_t pair = row * slots + lesser(slot, slots - 1);
        sum = fmaf(slot < slots ? routes[pair].weight : 0, result(pair), sum);
    }
    if (has_shared) {
        sum = fmaf(args.shared_gate.data != nullptr ? sigmoid(gate) : 1, result(pairs + row), sum);
    }
    args.output.at<float>(args.rows.first + row)[column] = residual + sum;
}

}  // namespace sparkinfer::gpu
