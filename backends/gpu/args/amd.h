// The arguments of the kernels that only AMD's cards run. Shared by host and kernels.
#pragma once

#include "gpu/args/narrow.h"
#include "gpu/args/prepared.h"

namespace sparkinfer::gpu {

// A block makes 32 outputs: two strips of the gate and two of up, a warp each.
constexpr uint32_t kRotatedWarps = 4;

struct RotatedGateUpArgs {
    Header header;
    Product sides[2];
    Vectors output;
    si_activation activation;
};

// 256 values in MXFP8. Within a block of 32 they have the order of a Q8 vector's codes.
struct alignas(16) ScaledTile {
    uint8_t codes[kTileColumns];
    uint8_t exponents[kTileColumns / kBlock];
    Route route;  // in a slot's first tile
};
static_assert(sizeof(ScaledTile) <= sizeof(PreparedTile), "they take the same scratch");

// Kimi K3's experts have 14 tiles to a strip.
constexpr uint32_t kScaledUpWarps = 14;

struct ScaledUpShared {
    RoutingShared routing;
    ScaledTile inputs[kScaledUpWarps];
    float partials[kScaledUpWarps][2][kBlock];  // of the gate and of up
};

struct alignas(16) ScaledDownShared {
    float weights[kMaxSlots], partials[kMaxSlots][kStripRows];
};

struct ScaledExpertArgs {
    Header header;
    Routing routing;  // its routes have a width and no memory
    Matrix gate, up, down;
    Vectors input, output;
    ScaledTile* hidden;  // by slot
    si_activation activation;
    uint32_t row;
};

enum MatrixKind : uint8_t { kSignedBytes, kUnsignedBytes, kHalves, kFp8Bytes, kMatrixKinds };

// Operands for one of each matrix call, by lane. The sums are replaced with the results.
struct alignas(16) MatrixProbe {
    struct Fragments {
        uint32_t a[4], b[2], sums[4];
    } fragments[kMatrixKinds][kLanes];
    alignas(16) uint8_t scaled_weights[tile_shape(SI_TYPE_MXFP4).bytes];
    ScaledTile scaled_input;
    alignas(16) float scaled_sums[kStripRows];
};

struct MatrixCheckArgs {
    Header header;
    MatrixProbe* probe;
};

}  // namespace sparkinfer::gpu
