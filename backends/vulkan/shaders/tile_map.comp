// Sorts the pairs of row and slot by expert, and cuts each expert's into tiles. One workgroup does
// it all. The order within an expert varies, and no result depends on it.
#version 460
#include "common.glsl"

ARGUMENTS(TileMapArgs);

shared uint counts[kMostExperts], next_pair[kMostExperts], used_tiles;

// Loads of a batch are in flight together. Pairs past the end repeat the last.
const uint kBatch = 8;

void load_experts(uint first, out uint experts[kBatch]) {
    [[unroll]] for (uint i = 0; i < kBatch; ++i) experts[i] = Routes(args.routes).at[min(first + i * kThreads, args.pair_count - 1)].expert;
}

void main() {
    const uint thread = thread_index();
    uint experts[kBatch];
    for (uint expert = thread; expert < args.experts; expert += kThreads) counts[expert] = 0;
    barrier();
    for (uint first = thread; first < args.pair_count; first += kBatch * kThreads) {
        load_experts(first, experts);
        [[unroll]] for (uint i = 0; i < kBatch; ++i) {
            if (first + i * kThreads < args.pair_count) atomicAdd(counts[experts[i]], 1);
        }
    }
    barrier();
    for (uint expert = thread; expert < args.experts; expert += kThreads) {
        uint first = 0, tile = 0;
        for (uint earlier = 0; earlier < expert; ++earlier) {
            first += counts[earlier];
            tile += divide_up(counts[earlier], args.tile_rows);
        }
        next_pair[expert] = first;
        for (uint done = 0; done < counts[expert]; done += args.tile_rows) {
            ExpertTiles(args.tiles).at[tile++] = ExpertTile(expert, first + done, min(args.tile_rows, counts[expert] - done), 0);
        }
        if (expert == args.experts - 1) used_tiles = tile;
    }
    barrier();
    for (uint tile = used_tiles + thread; tile < args.tile_count; tile += kThreads) {
        ExpertTiles(args.tiles).at[tile] = ExpertTile(0, 0, 0, 0);
    }
    for (uint first = thread; first < args.pair_count; first += kBatch * kThreads) {
        load_experts(first, experts);
        [[unroll]] for (uint i = 0; i < kBatch; ++i) {
            const uint pair = first + i * kThreads;
            if (pair < args.pair_count) Words(args.pairs).at[atomicAdd(next_pair[experts[i]], 1)] = pair;
        }
    }
}
