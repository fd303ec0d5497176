// What the attention kernels of a wide pass share: their steps over the keys, and their output.
#pragma once

#include "gpu/kernels/heads.cuh"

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
            store_halves(attention.output, row, place, value);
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

}  // namespace sparkinfer::gpu
