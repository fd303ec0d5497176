// The arguments of the products of wide passes, and of the kernels that add their results.
#pragma once

#include "gpu/args/narrow.h"

namespace sparkinfer::gpu {

constexpr uint32_t kExpertTilePairs = 128;

// Up to kExpertTilePairs of the (row, slot) pairs that chose one expert.
struct ExpertTile {
    uint32_t expert, first, count;
};

struct TileMap {
    uint32_t* tile_count;  // null for a dense product
    ExpertTile* tiles;
    uint32_t* pairs;  // sorted by expert
};

struct TileMapArgs {
    Header header;
    const Route* routes;
    TileMap map;
    uint32_t pair_count, experts;
};

constexpr uint32_t kWideWarps = 4;
constexpr uint32_t kWideVectors = 64;
constexpr uint32_t kWideStrips = 2 * kWideWarps;
constexpr uint32_t kWideRowBytes = kTileColumns * 2 + 16;  // padded against bank conflicts
constexpr uint32_t kWideStageBytes = kWideVectors * kWideRowBytes;

constexpr uint32_t kPreciseWarps = 8;
constexpr uint32_t kPreciseStrips = 4;
constexpr uint32_t kPreciseVectors = 32;

// Each warp's largest magnitude of each vector, and then its sums.
constexpr uint32_t kPreciseRangeBytes = kPreciseWarps * kPreciseVectors * 4;
constexpr uint32_t precise_shared_bytes(uint32_t strips) {
    return kPreciseRangeBytes * (1 + strips * kStripRows);
}

// output = act(gate, product + bias) + residual, each part optional.
struct WideMatmulArgs {
    Header header;
    Product product;
    Vectors gate, residual, output;
    TileMap map;
    uint32_t rows;
    uint32_t pairs_per_input;  // pair p reads input vector p / pairs_per_input
    si_activation activation;
    uint32_t follows;   // see Turn
    float half_factor;  // of the matrix
};

// The same on Hopper's warpgroup instructions, with gate and up in one launch.
struct WarpgroupMatmulArgs {
    WideMatmulArgs product;  // of the gate, if there is an up matrix
    Matrix up;
    uint32_t row_blocks, stages;
    uint32_t run_size;  // vectors of an item
    // The grid's second index takes so many tiles of each strip, and has output vectors of its own.
    uint32_t part_tiles;
};

constexpr uint32_t kMostProductParts = 8;

// The vectors of `parts` are numbered part * rows + row.
struct ProductParts {
    Vectors parts, residual, output;
    uint32_t count;
};

struct AddPartsArgs {
    Header header;
    ProductParts products[SI_MAX_PROJECTIONS];
};

constexpr uint32_t kWarpgroupThreads = 128;
constexpr uint32_t kWarpgroupVectors = 128;
constexpr uint32_t kWarpgroupStrips = 16;
constexpr uint32_t kWarpgroupStageBytes = kWarpgroupVectors * 128;  // 64 columns
constexpr uint32_t kMostWarpgroupStages = 8;

struct alignas(1024) WarpgroupShared {
    float turning[kWarpgroupStrips / 2][16][36];  // per warp: vectors by outputs, padded
    uint64_t stage_full[kMostWarpgroupStages], stage_free[kMostWarpgroupStages];
    uint64_t tiles_full[2], tiles_free[2];
};

// It follows WarpgroupShared.
SI_LAYOUT uint32_t warpgroup_codebook_bytes(si_type type) {
    return type == SI_TYPE_IQ1_S ? kTernaryHalfBytes : codebook_bytes(type);
}

struct CombineArgs {
    Header header;
    Vectors routes, routed, shared, shared_gate, residual, output;
};

}  // namespace sparkinfer::gpu
