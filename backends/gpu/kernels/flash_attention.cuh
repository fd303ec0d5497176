// Causal attention for a wide pass: softmax(Q K^T / sqrt(size)) V, after append_cache.
//
// A block takes 64 queries of one cache head, 16 per warp, numbered row * group + head so that the
// group shares each key. Keys pass through shared memory 32 at a time.
#pragma once

#include "gpu/kernels/heads.cuh"
#include "gpu/kernels/online_softmax.cuh"

namespace sparkinfer::gpu {

// Stores a lane's share of one query's result: sums[i][2 * half + j] is dimension 8i + 2t + j.
template <uint32_t kPieces>
SI_DEVICE_FN void store_attended(const Attention& attention, uint32_t kv_head, uint32_t query,
                                 const float (&sums)[kPieces][4], uint32_t half, float factor) {
    const uint32_t group = attention.heads / attention.kv_heads, row = query / group,
                   head = kv_head * group + query % group;
    const auto* gates =
        reinterpret_cast<const float2*>(query_head(attention, row, head) + attention.head_size);
    const bool softplus_each = attention.gate.width > attention.heads;
    if (softplus_each) gates = attention.gate.at<float2>(row) + head * attention.head_size / 2;
    if (attention.gate.width == attention.heads)
        factor *= softplus(load_gate(attention, row, head, 0));
    SI_UNROLL
    for (uint32_t piece = 0; piece < kPieces; ++piece) {
        if (piece * 8 >= attention.head_size) break;
        const uint32_t pair = piece * 4 + lane_index() % 4,
                       place = head * attention.head_size / 2 + pair;
        float2 value = {sums[piece][2 * half] * factor, sums[piece][2 * half + 1] * factor};
        if (attention.gated != 0) {
            const float2 gate = load_result(gates + pair);
            value = {value.x * sigmoid(gate.x), value.y * sigmoid(gate.y)};
        } else if (softplus_each) [[unlikely]] {
            const float2 gate = load_result(gates + pair);
            value = {value.x * softplus(gate.x), value.y * softplus(gate.y)};
        }
        if (attention.output.kind == SI_VALUE_F16) {
            attention.output.at<uint32_t>(row)[place] = pack_halves(value.x, value.y);
        } else {
            attention.output.at<float2>(row)[place] = value;
        }
    }
}

// The steps of kKeys keys that a block's queries see, indexed from the first.
template <uint32_t kKeys>
struct KeySteps {
    SI_DEVICE_FN KeySteps(const Attention& attention, const Span& span, uint32_t first_query,
                          uint32_t queries) {
        const uint32_t group = attention.heads / attention.kv_heads,
                       earliest = span.position + first_query / group,
                       latest = span.position +
                                lesser((first_query + queries - 1) / group, span.rows - 1);
        first = first_key(attention, earliest) / kKeys;
        count = latest / kKeys + 1 - first;
        first_whole = divide_up(first_key(attention, latest), kKeys) - first;
        end_of_whole = (earliest + 1) / kKeys - first;
    }

    [[nodiscard]] SI_DEVICE_FN bool needs_mask(uint32_t index) const {
        return index < first_whole || index >= end_of_whole;
    }
    [[nodiscard]] SI_DEVICE_FN int32_t limit(uint32_t position, uint32_t index) const {
        return static_cast<int32_t>(position + 1 - (first + index) * kKeys);
    }

    uint32_t first, count, first_whole, end_of_whole;
};

SI_KERNEL(flash_attention, WideAttentionArgs, (kFlashWarps * kLanes), 2) {
    constexpr uint32_t kPages = kFlashKeys / kPageKeys;
    let_next_kernel_start();
    const Attention& attention = args.attention;
    const Span& span = args.header.pass->spans[0];
    const uint32_t lane = lane_index(), kv_head = block_index().y,
                   group = attention.heads / attention.kv_heads;
    const uint32_t steps = attention.head_size / 16,
                   half_bytes = half_page_bytes(SI_KV_F16, attention.head_size);
    // The last queries see the most keys, so they go first.
    const uint32_t first_query = (grid_size().x - 1 - block_index().x) * kFlashQueries,
                   queries = span.rows * group;
    const uint32_t my_query = first_query + warp_index() * 16 + lane / 4;
    const KeySteps<kFlashKeys> keys_seen(attention, span, first_query, kFlashQueries);

    uint64_t* barriers = shared_at<uint64_t>(0);
    uint8_t* query_pages = shared_memory() + flash_barrier_bytes(kCopyStages);
    const auto stage = [&](uint32_t index) {
        return query_pages + (kFlashWarps + index % kCopyStages * 2 * kPages) * half_bytes;
    };
    const auto request = [&](uint32_t index) {
        const uint8_t* pages =
            attention.cache.page(span.sequence, kv_head, (keys_seen.first + index) * kPages);
        if (attention.cache.type == SI_KV_F16) {
            fetch_for_block(warp_index() == 0, barriers + index % 2, stage(index), pages,
                            2 * kPages * half_bytes);
        } else {
            static_assert(2 * kPages == kFlashWarps);
            widen_half_page(pages + warp_index() * attention.cache.half_bytes,
                            stage(index) + warp_index() * half_bytes, attention.head_size, lane,
                            kLanes);
        }
    };
    if (thread_index() < 3) init_fetch(barriers + thread_index());
    sync_block();
    wait_for_inputs(args.header);
    fetch_for_block(warp_index() == 0, barriers + 2, query_pages,
                    args.queries + kv_head * args.query_head_bytes +
                        uint64_t{first_query / kPageKeys} * half_bytes,
                    kFlashWarps * half_bytes);
    if (kCopyStages > 1) request(0);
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

        float products[2 * kPages][4] = {};
        for (uint32_t step = 0; step < steps; ++step) {
            const uint32_t offset = step * 2 * kPieceBytes + lane * 16;
            uint32_t query[4];
            load_matrices(query, query_pages + warp_index() * half_bytes + offset);
            SI_UNROLL
            for (uint32_t page = 0; page < kPages; ++page) {
                uint32_t keys[4];
                load_matrices(keys, stage(index) + 2 * page * half_bytes + offset);
                mma_f16(products[2 * page], query, keys[0], keys[2]);
                mma_f16(products[2 * page + 1], query, keys[1], keys[3]);
            }
        }
        uint32_t weights[kPages][4];
        float shrinks[2];
        softmax.step<kPages>(
            products, factor, keys_seen.needs_mask(index),
            {keys_seen.limit(positions[0], index), keys_seen.limit(positions[1], index)},
            attention.window, weights, shrinks);
        SI_UNROLL
        for (uint32_t step = 0; step < kMaxHeadSize / 16; ++step) {
            if (step >= steps) break;
            SI_UNROLL
            for (uint32_t i = 0; i < 8; ++i) sums[2 * step + i / 4][i % 4] *= shrinks[i / 2 % 2];
            SI_UNROLL
            for (uint32_t page = 0; page < kPages; ++page) {
                uint32_t values[4];
                load_matrices_transposed(values, stage(index) + (2 * page + 1) * half_bytes +
                                                     step * 2 * kPieceBytes + lane * 16);
                mma_f16(sums[2 * step], weights[page], values[0], values[1]);
                mma_f16(sums[2 * step + 1], weights[page], values[2], values[3]);
            }
        }
    }
    SI_UNROLL
    for (uint32_t half = 0; half < 2; ++half) {
        const float total = lanes_sum<4>(softmax.total[half]);
        if (my_query + 8 * half < queries) {
            store_attended(attention, kv_head, my_query + 8 * half, sums, half,
                           fast_reciprocal(total));
        }
    }
}

}  // namespace sparkinfer::gpu
