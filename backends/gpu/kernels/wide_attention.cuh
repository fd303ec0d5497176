// What the attention kernels of a wide pass share: their steps over the keys, and their output.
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
    // The gates of 32 dimensions are loaded together, and ahead of the stores before them.
    constexpr uint32_t kTogether = kBlock / 8;
    const bool has_gates = attention.gated != 0 || softplus_each;
    float2 next[kTogether] = {};
    const auto load_gates = [&](uint32_t first) {
        SI_UNROLL
        for (uint32_t i = 0; i < kTogether; ++i) {
            if (has_gates && first * 8 < attention.head_size) {
                next[i] = load_result(gates + (first + i) * 4 + lane_index() % 4);
            }
        }
    };
    load_gates(0);
    SI_UNROLL
    for (uint32_t first = 0; first < kPieces; first += kTogether) {
        if (first * 8 >= attention.head_size) break;
        float2 values[kTogether];
        SI_UNROLL
        for (uint32_t i = 0; i < kTogether; ++i) {
            values[i] = {sums[first + i][2 * half] * factor,
                         sums[first + i][2 * half + 1] * factor};
        }
        if (attention.gated != 0) {
            SI_UNROLL
            for (uint32_t i = 0; i < kTogether; ++i) {
                values[i] = {values[i].x * sigmoid(next[i].x), values[i].y * sigmoid(next[i].y)};
            }
        } else if (softplus_each) [[unlikely]] {
            SI_UNROLL
            for (uint32_t i = 0; i < kTogether; ++i) {
                values[i] = {values[i].x * softplus(next[i].x), values[i].y * softplus(next[i].y)};
            }
        }
        load_gates(first + kTogether);
        SI_UNROLL
        for (uint32_t i = 0; i < kTogether; ++i) {
            const uint32_t place =
                head * attention.head_size / 2 + (first + i) * 4 + lane_index() % 4;
            if (attention.output.kind == SI_VALUE_F16) {
                store_halves(attention.output, row, place, values[i]);
            } else {
                attention.output.at<float2>(row)[place] = values[i];
            }
        }
    }
}

// Stores a lane's share of its two queries, of which the pass has `queries`. If the keys are split,
// it stores what merge_heads reads.
template <uint32_t kPieces>
SI_DEVICE_FN void store_queries(const WideAttentionArgs& args, uint32_t kv_head, uint32_t first,
                                uint32_t queries, const float (&sums)[kPieces][4],
                                const OnlineSoftmax& softmax) {
    const Attention& attention = args.attention;
    const uint32_t group = attention.heads / attention.kv_heads, t = lane_index() % 4;
    SI_UNROLL
    for (uint32_t half = 0; half < 2; ++half) {
        const float total = lanes_sum<4>(softmax.total[half]);
        const uint32_t query = first + 8 * half;
        if (query >= queries) continue;
        const float largest = softmax.largest[half] * score_factor(attention);
        if (grid_size().z == 1) {
            const float divisor =
                with_sink(attention, kv_head * group + query % group, largest, total);
            store_attended(attention, kv_head, query, sums, half, fast_reciprocal(divisor));
            continue;
        }
        const uint32_t head = query / group * attention.heads + kv_head * group + query % group,
                       index = head * grid_size().z + block_index().z;
        if (t == 0) element<float2>(args.statistics, index) = {largest, total};
        SI_UNROLL
        for (uint32_t piece = 0; piece < kPieces; ++piece) {
            if (piece * 8 >= attention.head_size) break;
            element<float2>(args.partials + index * attention.head_size, piece * 4 + t) = {
                sums[piece][2 * half], sums[piece][2 * half + 1]};
        }
    }
}

// The steps of kKeys keys that a block's queries see in its split, indexed from the first.
template <uint32_t kKeys>
struct KeySteps {
    SI_DEVICE_FN KeySteps(const Attention& attention, const Span& span, uint32_t first_query,
                          uint32_t queries) {
        const uint32_t group = attention.heads / attention.kv_heads,
                       earliest = span.position + first_query / group,
                       latest = span.position +
                                lesser((first_query + queries - 1) / group, span.rows - 1);
        const uint32_t begin = first_key(attention, earliest) / kKeys, end = latest / kKeys + 1,
                       share = divide_up(end - begin, grid_size().z);
        first = lesser(begin + block_index().z * share, end);
        count = lesser(share, end - first);
        first_whole = greater(divide_up(first_key(attention, latest), kKeys), first) - first;
        end_of_whole = greater((earliest + 1) / kKeys, first) - first;
    }

    [[nodiscard]] SI_DEVICE_FN bool needs_mask(uint32_t index) const {
        return index < first_whole || index >= end_of_whole;
    }
    [[nodiscard]] SI_DEVICE_FN int32_t limit(uint32_t position, uint32_t index) const {
        return static_cast<int32_t>(position + 1 - (first + index) * kKeys);
    }

    uint32_t first, count, first_whole, end_of_whole;
};

}  // namespace sparkinfer::gpu
