// Routed experts for a few rows, which seldom share an expert. The grid's second index is the row,
// and every block routes for itself.
//
// The up kernel lets its successor start only after its own wait. The routes are therefore final
// when the down kernel starts, and that one requests its weights while the up kernel still runs.
#pragma once

#include "gpu/kernels/routing.cuh"
#include "gpu/kernels/row_matmul.cuh"

namespace sparkinfer::gpu {

// Synchronises the block. The routes have no weights yet.
template <bool kSoftmax>
SI_DEVICE_FN const Route* choose_routes(const Routing& routing) {
    RoutingShared& shared = shared_at<ExpertShared>(0)->routing;
    choose_experts<kNarrowThreads, kSoftmax>(routing, block_index().y, shared);
    return shared.routes;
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

// output[slot] = act(gate x, up x). A block takes some strips for one slot. Here and below, kCommon
// leaves out all but the commonest formats, and kUsual what is_common says.
template <bool kCommon, bool kUsual>
SI_DEVICE_FN void run_expert_up(const NarrowExpertUpArgs& args) {
    const uint32_t slot = args.slot_blocks.into(block_index().x), warp = uniform_warp_index();
    const StripShare share(args.share, block_index().x - slot * args.slot_blocks.value);
    Run run = share.warp_run(warp);
    TileStream<kCommon> stream(args.share.layout, warp);
    if (!kCommon) stage_codebooks(args.share.sides[0], args.share.sides[1]);
    if (!kUsual && warp == 0) prefetch_bias(args.routing);
    if (warp == kNarrowWarps - 1) look_ahead(args);
    wait_for_inputs(args.header);
    let_next_kernel_start();
    if (slot >= args.routing.routes.width) return keep_place();

    // Before the weights, or it would queue behind them.
    share.stage_inputs(block_index().y, 1);
    run.tiles +=
        choose_routes<kUsual>(args.routing)[slot].expert * run.product->matrix.slab_bytes();
    stream.request(run);
    wait_for_copies();
    sync_block();
    stream.multiply(run);
    sync_block();

    const uint32_t local = thread_index(),
                   pair = block_index().y * args.routing.routes.width + slot;
    if (!share.has_output(local)) return;
    const auto result = [&](uint32_t side) {
        const float sum = share.result(side, local);
        const Product& product = args.share.sides[side];
        if (kUsual || product.bias == nullptr) return sum;
        const uint32_t expert = shared_at<ExpertShared>(0)->routing.routes[slot].expert;
        return sum + product.bias_of(expert, share.column(local));
    };
    store_by_lane(args.output.kind, args.output.at(pair), share.column(local),
                  activate<kUsual>(args.activation, result(0), result(1)));
}

// output = residual + sum of weight * (down[expert] x[slot]) + sigmoid(gate) * (shared x).
// A block takes one strip of every expert, a warp or two each, and adds them in slot order.
template <bool kCommon, bool kUsual>
SI_DEVICE_FN void run_expert_down(const NarrowExpertDownArgs& args) {
    let_next_kernel_start();
    if (block_index().x >= args.routed.matrix.strips) return wait_for_inputs(args.header);
    const NarrowLayout& layout = args.layout;
    const uint32_t slots = args.routing.routes.width, row = block_index().y;
    const bool has_shared = args.shared.matrix.tiles != nullptr;
    uint32_t job = uniform_warp_index();
    const uint32_t jobs =
        job < layout.warps ? (slots + (has_shared ? 1 : 0)) << args.piece_shift : 0;
    TileStream<kCommon> stream(layout, job);
    if (!kCommon) stage_codebooks(args.routed, args.shared);
    const Route* routes = choose_routes<kUsual>(args.routing);

    // The shared expert comes after the slots. A job's partial sum has the job's own number.
    const auto job_run = [&]() -> Run {
        const uint32_t slot = job >> args.piece_shift;
        const NarrowProduct& product = slot < slots ? args.routed : args.shared;
        const Matrix& matrix = product.matrix;
        const uint32_t first = (job - (slot << args.piece_shift)) * product.run_tiles.value;
        return {&product,
                matrix.strip(block_index().x, slot < slots ? routes[slot].expert : 0) +
                    first * matrix.tile_bytes,
                lesser(product.run_tiles.value, matrix.strip_tiles - first),
                first,
                job,
                slot < slots ? slot : 0};
    };
    Run run{};
    // Fewer than elsewhere, since the up kernel's weights are needed first.
    constexpr uint32_t kFillingWarps = 3;
    if (job < jobs && job >= kFillingWarps && grid_size().y == 1) follow_warp(job - kFillingWarps);
    if (job < jobs) stream.request(run = job_run());
    if (warp_index() == kNarrowWarps - 1) {
        weigh_routes<kUsual>(args.routing, row, shared_at<ExpertShared>(0)->routing);
    }

    const uint32_t local = thread_index(), column = block_index().x * kStripRows + local;
    const bool has_output = local < kStripRows && column < args.routed.matrix.rows;
    wait_for_inputs(args.header);
    stage_vectors(args.routed, row * slots, slots);
    if (has_shared) stage_vectors(args.shared, row, 1);
    float residual = kNoAddend, gate = 0;
    const auto load_addends = [&] {
        if (has_output && args.residual.data != nullptr) {
            residual = load_result(args.residual.at<float>(row) + column);
        }
        if (has_output && args.shared_gate.data != nullptr) {
            gate = load_result(args.shared_gate.at<float>(row));
        }
    };
    // Where other waves hide the latency, the registers are worth more.
    if (kCopyStages > 1) load_addends();
    wait_for_copies();
    sync_block();
    while (job < jobs) {
        stream.multiply(run);
        job += layout.warps;
        if (job >= jobs) break;
        // In the usual kernel all warps have rings, so only the shared expert can be left. Saying
        // so saves registers.
        const Matrix& shared = args.shared.matrix;
        run = kCopyStages > 1 && kUsual
                  ? Run{&args.shared, shared.strip(block_index().x), shared.strip_tiles, 0, slots}
                  : job_run();
        stream.request(run);
    }
    sync_block();

    if (!has_output) return;
    if (kCopyStages == 1) load_addends();
    const auto result = [&](uint32_t slot) {
        const float4* partials = partial_sum(layout, slot << args.piece_shift) + local;
        return add_chains(args.piece_shift != 0 ? partials[0] + partials[kStripRows] : partials[0]);
    };
    float sum = 0;
    if (kUsual || args.routed.bias == nullptr) {
        SI_UNROLL
        for (uint32_t slot = 0; slot < kMaxSlots; ++slot) {
            if (slot == kMaxSlots / 2 && slots <= slot) break;
            const uint32_t used = lesser(slot, slots - 1);
            sum = fmaf(slot < slots ? routes[used].weight : 0, result(used), sum);
        }
    } else {
        SI_NO_UNROLL
        for (uint32_t slot = 0; slot < slots; ++slot) {
            sum = fmaf(routes[slot].weight,
                       result(slot) + args.routed.bias_of(routes[slot].expert, column), sum);
        }
    }
    if (has_shared) {
        sum = fmaf(args.shared_gate.data != nullptr ? sigmoid(gate) : 1, result(slots), sum);
    }
    args.output.at<float>(row)[column] = residual + sum;
}

}  // namespace sparkinfer::gpu
