// The arguments of products whose operands are first rewritten as panels. Shared by host and
// kernels.
#pragma once

#include "gpu/args/wide.h"

namespace sparkinfer::gpu {

// A panel is 128 rows of weights, or 128 vectors, in steps of 128 bytes a row. In a step, 16-byte
// piece p of row r lies at place p ^ (r % 8). Each row has one scale.
enum class PanelType : uint8_t { kF16, kInt8, kFp8, kMxfp4, kNvfp4 };

SI_LAYOUT bool is_fp4(PanelType type) {
    return type == PanelType::kMxfp4 || type == PanelType::kNvfp4;
}

constexpr uint32_t kPanelRows = 128;
constexpr uint32_t kPanelRowBytes = 128;
constexpr uint32_t kPanelStepBytes = kPanelRows * kPanelRowBytes;
constexpr uint32_t kPanelColumnMultiple = 128;

// An FP4 step is a tile's columns, and ends with their block scales: a word for each row and run of
// 64 columns, as [run][row % 32][row / 32]. MXFP4 uses a word's two low bytes.
constexpr uint32_t kFp4Runs = 4;
constexpr uint32_t kFp4RunScaleBytes = kPanelRows * sizeof(uint32_t);
constexpr uint32_t kFp4StepBytes = kPanelStepBytes + kFp4Runs * kFp4RunScaleBytes;

SI_LAYOUT uint32_t fp4_scale_offset(uint32_t row, uint32_t run) {
    return kPanelStepBytes + run * kFp4RunScaleBytes + row % 32 * 16 + row / 32 * 4;
}

struct Panels {
    uint8_t* data;
    float* scales;  // by panel and row
    PanelType type;
    uint32_t steps;

    [[nodiscard]] SI_LAYOUT uint8_t* step(uint32_t panel, uint32_t index) const {
        return data + (uint64_t{panel} * steps + index) * kPanelStepBytes;
    }
    [[nodiscard]] SI_LAYOUT uint8_t* fp4_step(uint32_t panel, uint32_t index) const {
        return data + (uint64_t{panel} * steps + index) * kFp4StepBytes;
    }
};

constexpr uint32_t kExpandWarps = 8;
constexpr uint32_t kExpandSharedBytes = kExpandWarps * kLanes * 2 * sizeof(float);

// A gate's and its up's panels take turns.
struct ExpandArgs {
    Header header;
    Matrix sides[2];
    float half_factors[2];
    Panels panels;
    uint32_t follows;  // see Turn
};

constexpr uint32_t kPackWarps = 4;
constexpr uint32_t kPackColumns = 1024;  // that a warp takes at once
constexpr uint32_t kPackHeaderBytes = 128;

struct PackArgs {
    Header header;
    Vectors input;
    Panels panels;
    uint32_t follows;
};

// An item is a panel of vectors by two panels of weights.
struct PanelMatmulArgs {
    WideMatmulArgs product;  // of the gate, if `gated`
    Panels weights, vectors;
    uint32_t gated;
    uint32_t row_blocks;    // pairs of weight panels
    float half_factors[2];  // of an item's two F16 weight panels
};

constexpr uint32_t kPanelWarps = kPanelRows / kStripRows;
constexpr uint32_t kPanelStageBytes = 3 * kPanelStepBytes;
constexpr uint32_t kWarpgroupPanelStages = 4;
constexpr uint32_t kPanelClusterBlocks = 2;

struct alignas(1024) PanelShared {
    float scales[2 * kPanelRows];
    uint64_t full[2][3];  // by stage and panel
};

struct alignas(1024) WarpgroupPanelShared {
    float scales[kPanelWarps][2 * kPanelRows];
    uint64_t full[kWarpgroupPanelStages], free[kWarpgroupPanelStages];
};

// The stages follow those two.
constexpr uint32_t portable_panel_bytes(uint32_t stages) {
    return sizeof(PanelShared) + stages * kPanelStageBytes;
}
constexpr uint32_t kWarpgroupPanelBytes =
    sizeof(WarpgroupPanelShared) + kWarpgroupPanelStages * kPanelStageBytes;

// An FP4 block has a ring of steps of vectors, and one of weights. They follow Fp4Shared.
struct Fp4Rings {
    uint32_t vectors, weights;
};
constexpr Fp4Rings kWarpFp4Rings = {2, 3}, kTensorFp4Rings = {4, 8};
constexpr uint32_t kMostFp4Slots = kTensorFp4Rings.vectors + kTensorFp4Rings.weights;

struct alignas(1024) Fp4Shared {
    float scales[2 * kPanelRows];
    uint64_t full[kMostFp4Slots], multiplied[kTensorFp4Rings.weights];
    uint32_t tensor_memory;
};

constexpr uint32_t fp4_shared_bytes(Fp4Rings rings) {
    return sizeof(Fp4Shared) + (rings.vectors + rings.weights) * kFp4StepBytes;
}

}  // namespace sparkinfer::gpu
