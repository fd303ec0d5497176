// The arguments of products whose operands are first rewritten as panels. Shared by host and
// kernels.
#pragma once

#include "gpu/kernel_args.h"

namespace sparkinfer::gpu {

// A panel is 128 rows of weights, or 128 vectors, in steps of 128 bytes a row. In a step, 16-byte
// piece p of row r lies at place p ^ (r % 8). An 8-bit row has one scale.
enum class PanelType : uint8_t { kF16, kInt8, kFp8 };

constexpr uint32_t kPanelRows = 128;
constexpr uint32_t kPanelRowBytes = 128;
constexpr uint32_t kPanelStepBytes = kPanelRows * kPanelRowBytes;
constexpr uint32_t kPanelColumnMultiple = 128;

struct Panels {
    uint8_t* data;
    float* scales;  // by panel and row
    PanelType type;
    uint32_t steps;

    [[nodiscard]] SI_LAYOUT uint8_t* step(uint32_t panel, uint32_t index) const {
        return data + (uint64_t{panel} * steps + index) * kPanelStepBytes;
    }
};

constexpr uint32_t kExpandWarps = 8;
constexpr uint32_t kExpandSharedBytes = kExpandWarps * kLanes * 2 * sizeof(float);

// A gate's and its up's panels take turns.
struct ExpandArgs {
    Header header;
    Matrix sides[2];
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
    uint32_t row_blocks;  // pairs of weight panels
};

constexpr uint32_t kPanelWarps = kPanelRows / kStripRows;
constexpr uint32_t kPanelStageBytes = 3 * kPanelStepBytes;
constexpr uint32_t kPortablePanelStages = 2;
constexpr uint32_t kWarpgroupPanelStages = 4;
constexpr uint32_t kPanelClusterBlocks = 2;

struct alignas(1024) PanelShared {
    float scales[2 * kPanelRows];
    uint64_t full[kPortablePanelStages][3];
};

struct alignas(1024) WarpgroupPanelShared {
    float scales[kPanelWarps][2 * kPanelRows];
    uint64_t full[kWarpgroupPanelStages], free[kWarpgroupPanelStages];
};

// The stages follow those two.
constexpr uint32_t kPortablePanelBytes =
    sizeof(PanelShared) + kPortablePanelStages * kPanelStageBytes;
constexpr uint32_t kWarpgroupPanelBytes =
    sizeof(WarpgroupPanelShared) + kWarpgroupPanelStages * kPanelStageBytes;

}  // namespace sparkinfer::gpu
