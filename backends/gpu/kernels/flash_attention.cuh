// Causal attention for a wide pass: softmax(Q K^T / sqrt(size)) V, after append_cache.
//
// A block takes 64 queries of one cache head, 16 per warp, numbered row * group + head so that the
// group shares each key. Keys pass through shared memory 32 at a time.
#pragma once

#include "gpu/kernels/online_softmax.cuh"
#include "gpu/kernels/wide_attention.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(flash_attention, WideAttentionArgs, (kFlashWarps * kLanes), 2) {
    constexpr uint32_t kSheets = kFlashKeys / kSheetKeys;
    static_assert(kFlashKeys == SI_PAGE_TOKENS);
    let_next_kernel_start();
    const Attention& attention = args.attention;
    const Span& span = args.header.pass->spans[0];
    const uint32_t lane = lane_index(), kv_head = block_index().y,
                   group = attention.heads / attention.kv_heads;
    const uint32_t steps = attention.head_size / 16,
                   half_bytes = half_sheet_bytes(SI_KV_F16, attention.head_size);
    // The last queries see the most keys, so they go first.
    const uint32_t first_query = (grid_size().x - 1 - block_index().x) * kFlashQueries,
                   queries = span.rows * group;
    const uint32_t my_query = first_query + warp_index() * 16 + lane / 4;
    const KeySteps<kFlashKeys> keys_seen(attention, span, first_query, kFlashQueries);

    uint64_t* barriers = shared_at<uint64_t>(0);
    uint8_t* query_sheets = shared_memory() + flash_barrier_bytes(kCopyStages);
    const auto stage = [&](uint32_t index) {
        return query_sheets + (kFlashWarps + index % kCopyStages * 2 * kSheets) * half_bytes;
    };
    const auto request = [&](uint32_t index) {
        const uint8_t* sheets =
            attention.cache.sheet(span.pages, kv_head, (keys_seen.first + index) * kSheets);
        if (attention.cache.type == SI_KV_F16) {
            fetch_for_block(warp_index() == 0, barriers + index % 2, stage(index), sheets,
                            2 * kSheets * half_bytes);
        } else {
            static_assert(2 * kSheets == kFlashWarps);
            widen_half_sheet(sheets + warp_index() * attention.cache.half_bytes,
                             stage(index) + warp_index() * half_bytes, attention.head_size);
        }
    };
    if (thread_index() < 3) init_fetch(barriers + thread_index());
    sync_block();
    wait_for_inputs(args.header);
    fetch_for_block(warp_index() == 0, barriers + 2, query_sheets,
                    args.queries + kv_head * args.query_head_bytes +
                        uint64_t{first_query / kSheetKeys} * half_bytes,
                    kFlashWarps * half_bytes);
    if (kCopyStages > 1 && keys_seen.count != 0) request(0);
    wait_for_fetch(barriers + 2, 0);

    float sums[kMaxHeadSize / 8][4] = {};
    OnlineSoftmax softmax;
    const uint32_t positions[2] = {span.position + my_query / group,
                                   span.position + (my_query + 8) / group};
    const float factor = score_factor(attention);
    for (uint32_t index = 0; index < keys_seen.count; ++index) {
        sync_block();
        if (index + kCopyStages - 1 < keys_seen.count) request(index + kCopyStages - 1);
        if (kCopyStages == 1 || attention.cache.type == SI_KV_F16)
            wait_for_block_fetch(barriers + index % 2, index / 2 % 2);

        float products[2 * kSheets][4] = {};
        for (uint32_t step = 0; step < steps; ++step) {
            const uint32_t offset = step * 2 * kPieceBytes + lane * 16;
            uint32_t query[4];
            load_matrices(query, query_sheets + warp_index() * half_bytes + offset);
            SI_UNROLL
            for (uint32_t sheet = 0; sheet < kSheets; ++sheet) {
                uint32_t keys[4];
                load_matrices(keys, stage(index) + 2 * sheet * half_bytes + offset);
                mma_f16(products[2 * sheet], query, keys[0], keys[2]);
                mma_f16(products[2 * sheet + 1], query, keys[1], keys[3]);
            }
        }
        uint32_t weights[kSheets][4];
        float shrinks[2];
        softmax.step<kSheets>(
            products, factor, keys_seen.needs_mask(index),
            {keys_seen.limit(positions[0], index), keys_seen.limit(positions[1], index)},
            attention.window, weights, shrinks);
        SI_UNROLL
        for (uint32_t step = 0; step < kMaxHeadSize / 16; ++step) {
            if (step >= steps) break;
            SI_UNROLL
            for (uint32_t i = 0; i < 8; ++i) sums[2 * step + i / 4][i % 4] *= shrinks[i / 2 % 2];
            SI_UNROLL
            for (uint32_t sheet = 0; sheet < kSheets; ++sheet) {
                uint32_t values[4];
                load_matrices_transposed(values, stage(index) + (2 * sheet + 1) * half_bytes +
                                                     step * 2 * kPieceBytes + lane * 16);
                mma_f16(sums[2 * step], weights[sheet], values[0], values[1]);
                mma_f16(sums[2 * step + 1], weights[sheet], values[2], values[3]);
            }
        }
    }
    store_queries(args, kv_head, my_query, queries, sums, softmax);
}

}  // namespace sparkinfer::gpu
