// Sorts the (row, slot) pairs by expert and cuts each expert's into tiles, in one block: a
// histogram, a prefix sum with a run of experts per thread, and a scatter. The order within an
// expert varies, and no result depends on it.
#pragma once

#include "gpu/kernels/wave.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(tile_map, TileMapArgs, kMostBlockThreads, 1) {
    constexpr uint32_t kOwn = kMaxExperts / kMostBlockThreads;
    let_next_kernel_start();
    uint32_t* cursors = shared_at<uint32_t>(0);
    uint2* warp_totals = shared_at<uint2>(kMaxExperts * sizeof(uint32_t));
    const uint32_t first_expert = thread_index() * kOwn, lane = lane_index();
    SI_UNROLL
    for (uint32_t i = 0; i < kOwn; ++i) cursors[first_expert + i] = 0;
    sync_block();
    wait_for_inputs(args.header);

    constexpr uint32_t kBatch = 8;
    const auto for_each_pair = [&](const auto& visit) {
        for (uint32_t first = thread_index(); first < args.pair_count;
             first += kBatch * kMostBlockThreads) {
            uint32_t experts[kBatch];
            SI_UNROLL
            for (uint32_t i = 0; i < kBatch; ++i) {
                experts[i] = load_result(
                    &args.routes[lesser(first + i * kMostBlockThreads, args.pair_count - 1)]
                         .expert);
            }
            SI_UNROLL
            for (uint32_t i = 0; i < kBatch; ++i) {
                if (first + i * kMostBlockThreads < args.pair_count) {
                    visit(first + i * kMostBlockThreads, atomic_add(cursors + experts[i], 1));
                }
            }
        }
        sync_block();
    };
    for_each_pair([](uint32_t, uint32_t) {});

    uint32_t counts[kOwn];
    uint2 own = {0, 0};  // pairs and tiles
    SI_UNROLL
    for (uint32_t i = 0; i < kOwn; ++i) {
        counts[i] = cursors[first_expert + i];
        own = {own.x + counts[i], own.y + divide_up(counts[i], kExpertTilePairs)};
    }
    uint2 through = own;
    for (uint32_t distance = 1; distance < kLanes; distance *= 2) {
        const uint2 before = {shuffle_bits(through.x, (lane - distance) % kLanes),
                              shuffle_bits(through.y, (lane - distance) % kLanes)};
        if (lane >= distance) through = {through.x + before.x, through.y + before.y};
    }
    if (lane == kLanes - 1) warp_totals[warp_index()] = through;
    sync_block();
    const uint2 earlier = lane < warp_index() ? warp_totals[lane] : uint2{0, 0};
    uint32_t first_pair = warp_add_unsigned(earlier.x) + through.x - own.x;
    uint32_t first_tile = warp_add_unsigned(earlier.y) + through.y - own.y;
    SI_UNROLL
    for (uint32_t j = 0; j < kOwn; ++j) {
        const uint32_t expert = first_expert + j, count = counts[j],
                       tiles = divide_up(count, kExpertTilePairs);
        cursors[expert] = first_pair;
        for (uint32_t i = 0; i < tiles; ++i) {
            args.map.tiles[first_tile + i] = {
                expert, first_pair + i * kExpertTilePairs,
                lesser(kExpertTilePairs, count - i * kExpertTilePairs)};
        }
        first_pair += count;
        first_tile += tiles;
    }
    if (first_expert == kMaxExperts - kOwn) *args.map.tile_count = first_tile;
    sync_block();
    for_each_pair([&](uint32_t pair, uint32_t place) { args.map.pairs[place] = pair; });
}

}  // namespace sparkinfer::gpu
