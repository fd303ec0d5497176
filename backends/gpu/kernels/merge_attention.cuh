// output = gate * (sum of weight * partial) / total, over the splits of the keys in their order.
// Both kernels give the same bits.
#pragma once

#include "gpu/kernels/heads.cuh"

namespace sparkinfer::gpu {

// The splits that have left a result for a row.
SI_DEVICE_FN uint32_t splits_of(const SplitAttentionArgs& args, uint32_t row) {
    if (args.wide != 0) return args.splits;
    const Attention& attention = args.attention;
    const Span& span = args.header.pass->spans[row];
    const uint32_t position = span.position + row - span.first_row,
                   last = attention.sees_block != 0 ? span.position + span.rows - 1 : position,
                   last_sheet = last / kSheetKeys - first_key(attention, position) / kSheetKeys;
    return lesser(args.splits, last_sheet / args.sheet_warps + 1);
}

// For a few rows, which are bound by latency: a warp for each row and 32 outputs.
SI_KERNEL(merge_attention, SplitAttentionArgs, (kMergeWarps * kLanes), 2) {
    let_next_kernel_start();
    const Attention& attention = args.attention;
    const uint32_t row = block_index().y, lane = lane_index(),
                   column = (warp_index() * grid_size().x + block_index().x) * kLanes + lane;
    const uint32_t head = column / attention.head_size, dimension = column % attention.head_size;
    const uint32_t splits = splits_of(args, row);
    const uint32_t first = (row * attention.heads + head) * args.splits;
    wait_for_inputs(args.header);
    if (head >= attention.heads) return;

    constexpr uint32_t kBatch = 8;
    float partials[kMaxSplits];
    const float gate = load_gate(attention, row, head, dimension);
    const float* source = args.partials + first * attention.head_size + dimension;
    SI_UNROLL
    for (uint32_t batch = 0; batch < kMaxSplits; batch += kBatch) {
        if (batch >= splits) break;
        SI_UNROLL
        for (uint32_t split = batch; split < batch + kBatch; ++split) {
            partials[split] =
                split < splits ? load_result(source + split * attention.head_size) : 0;
        }
    }

    const SplitWeights weights(args.statistics, first, splits);
    float sum = 0;
    SI_UNROLL
    for (uint32_t batch = 0; batch < kMaxSplits; batch += kBatch) {
        if (batch >= splits) break;
        SI_UNROLL
        for (uint32_t split = batch; split < batch + kBatch; ++split) {
            sum = fmaf(weights.of(split), partials[split], sum);
        }
    }
    sum *= fast_reciprocal(with_sink(attention, head, weights.largest, weights.total));
    store_by_lane(attention.output.kind, attention.output.at(row), column,
                  sum * gate_factor(attention, gate));
}

// For many rows: a warp for each row and head.
SI_KERNEL(merge_heads, SplitAttentionArgs, (kSplitWarps * kLanes), 4) {
    constexpr uint32_t kBlocks = kMaxHeadSize / kLanes;
    let_next_kernel_start();
    const Attention& attention = args.attention;
    const uint32_t row = block_index().y, head = block_index().x * kSplitWarps + warp_index(),
                   lane = lane_index(), size = attention.head_size, splits = splits_of(args, row),
                   first = (row * attention.heads + head) * args.splits;
    wait_for_inputs(args.header);
    if (head >= attention.heads) return;

    float gates[kBlocks], sums[kBlocks] = {};
    SI_UNROLL
    for (uint32_t i = 0; i < kBlocks; ++i) {
        gates[i] = i * kLanes < size ? load_gate(attention, row, head, i * kLanes + lane) : 0;
    }
    const SplitWeights weights(args.statistics, first, splits);
    const float* source = args.partials + first * size + lane;
    SI_NO_UNROLL
    for (uint32_t split = 0; split < splits; split += 2, source += 2 * size) {
        float partials[2][kBlocks];
        SI_UNROLL
        for (uint32_t i = 0; i < 2 * kBlocks; ++i) {
            const uint32_t later = i / kBlocks, column = i % kBlocks * kLanes;
            partials[later][i % kBlocks] = split + later < splits && column < size
                                               ? load_result(source + later * size + column)
                                               : 0;
        }
        const float shares[2] = {weights.of(split), weights.of(split + 1)};
        SI_UNROLL
        for (uint32_t i = 0; i < kBlocks; ++i) {
            sums[i] = fmaf(shares[1], partials[1][i], fmaf(shares[0], partials[0][i], sums[i]));
        }
    }
    const float factor =
        fast_reciprocal(with_sink(attention, head, weights.largest, weights.total));
    SI_UNROLL
    for (uint32_t i = 0; i < kBlocks; ++i) {
        if (i * kLanes >= size) break;
        store_by_lane(attention.output, row, head * size + i * kLanes + lane,
                      sums[i] * factor * gate_factor(attention, gates[i]));
    }
}

}  // namespace sparkinfer::gpu
