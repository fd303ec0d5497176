// A block's drafts: output[token] = (logits + link * table[previous])[place of the token].
//
// Without a table, one launch spreads every output. With one, each output takes three in turn:
// link_draft, an ordinary product, and spread_drafts, which leaves the winner of each group of
// tokens for the next link.
#pragma once

#include "common/sampling.h"
#include "gpu/kernels/activations.cuh"
#include "gpu/kernels/choice.cuh"
#include "gpu/kernels/embed.cuh"

namespace sparkinfer::gpu {

// A warp per tile of the table's row. Each finds the previous draft for itself.
SI_KERNEL(link_draft, ChainArgs, kLanes, 1) {
    let_next_kernel_start();
    const Output* output = args.header.pass->outputs + args.first_output;
    const bool opens = args.first_output == 0 || output[-1].tokens != output->tokens;
    wait_for_inputs(args.header);
    Choice best = {-INFINITY, kNoToken};
    const uint32_t groups = opens ? 0 : divide_up(args.output.width, kGroupTokens);
    constexpr uint32_t kBatch = 8;
    for (uint32_t first = lane_index(); first < groups; first += kBatch * kLanes) {
        Choice winners[kBatch];
        SI_UNROLL
        for (uint32_t i = 0; i < kBatch; ++i) {
            winners[i] = load_choice(args.winners + lesser(first + i * kLanes, groups - 1));
        }
        SI_UNROLL
        for (const Choice winner : winners) best = better(best, winner);
    }
    best = warp_best(best);
    if (opens) best.token = load_result(tokens_by_position(output->tokens) + output->position);

    float* values = shared_at<float>(0);
    const uint32_t columns = tile_shape(args.table.type).columns, first = block_index().x * columns;
    widen_table_tile(args.table, best.token, block_index().x, values);
    sync_warp();
    for (uint32_t done = 0; done < lesser(columns, args.table.columns - first); done += kLanes) {
        store_by_lane(args.link.kind, args.link.at(0), first + done + lane_index(),
                      values[done + lane_index()]);
    }
}

// A warp per output and group of tokens.
SI_KERNEL(spread_drafts, ChainArgs, (kScoreWarps * kLanes), 1) {
    let_next_kernel_start();
    const uint32_t index = args.first_output + block_index().y,
                   group = block_index().x * kScoreWarps + uniform_warp_index();
    const Output* outputs = args.header.pass->outputs;
    const Output output = outputs[index];
    uint32_t source = lesser(index + args.lead, args.output_count - 1);
    while (outputs[source].tokens != output.tokens) --source;
    const bool linked = args.table.tiles != nullptr;

    constexpr uint32_t kEach = kGroupTokens / kLanes;
    const uint32_t first = group * kGroupTokens + lane_index(), vocabulary = args.output.width;
    int32_t places[kEach];
    SI_UNROLL
    for (uint32_t i = 0; i < kEach; ++i) {
        const uint32_t token = first + i * kLanes;
        places[i] = token < vocabulary ? static_cast<int32_t>(token) : -1;
        if (token < vocabulary && args.places != nullptr) {
            places[i] = static_cast<int32_t>(args.places[token]);
        }
    }
    wait_for_inputs(args.header);
    if (group * kGroupTokens >= vocabulary) return;

    float logits[kEach];
    SI_UNROLL
    for (uint32_t i = 0; i < kEach; ++i) {
        logits[i] = SI_ABSENT_LOGIT;
        if (places[i] < 0) continue;
        const uint32_t shift =
            args.shifts.width == args.logits.width ? places[i] : first + i * kLanes;
        logits[i] = load_result(args.logits.at<float>(source) + places[i]) +
                    (linked ? load_result(args.shifts.at<float>(0) + shift) : 0);
    }
    Choice best = {-INFINITY, kNoToken};
    SI_UNROLL
    for (uint32_t i = 0; i < kEach; ++i) {
        const uint32_t token = first + i * kLanes;
        if (token >= vocabulary) continue;
        args.output.at<float>(index)[token] = logits[i];
        if (!linked) continue;
        best = better(
            best, {sampling::unfiltered_score(logits[i], output.sampler, output.position, token),
                   static_cast<int32_t>(token)});
    }
    if (!linked) return;
    best = warp_best(best);
    if (lane_index() == 0) args.winners[group] = best;
}

}  // namespace sparkinfer::gpu
