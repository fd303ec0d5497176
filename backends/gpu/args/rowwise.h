// The arguments of kernels that take a row at a time.
#pragma once

#include "gpu/args/pass.h"

namespace sparkinfer::gpu {

constexpr uint32_t kEmbedWarps = 4;

struct EmbedArgs {
    Header header;
    Matrix table;
    Vectors output;
    uint32_t wide;
};

// Also the block size of the norm kernel: a norm has the same bits alone and inside a product.
constexpr uint32_t kNarrowWarps = 16;
constexpr uint32_t kNarrowThreads = kNarrowWarps * kLanes;

struct Norm {
    Vectors input, output, packed;
    const float* weight;  // null for no norm
    float epsilon, inverse_width;
    uint32_t picks_outputs;  // row i reads the trunk row of output i
};

struct NormArgs {
    Header header;
    Norm norm;
};

constexpr uint32_t kElementThreads = 256;

struct QuantiseArgs {
    Header header;
    Vectors input, output;
    const float* divisors;  // or null
    uint32_t rotates;
};

constexpr uint32_t kRowOpColumns = 4 * kElementThreads;  // of a block

struct RowOpArgs {
    Header header;
    Vectors input, factor, addend, output;
    si_function function;
    float limit, scale;
};

struct GroupNormArgs {
    Header header;
    Vectors input, gate, output;
    const float* weight;     // or null
    uint32_t weight_stride;  // from one group to the next
    uint32_t size;
    float epsilon;
};

struct PositionArgs {
    Header header;
    Vectors input, output;
    const float* frequencies;
    uint32_t head_size, rope_size, period, wide;
    float growth;
};

constexpr uint32_t kMostWarpHalves = 2048;

struct ScaleHalvesArgs {
    Header header;
    Vectors vectors;
    uint32_t count;
};

struct MixArgs {
    Header header;
    Vectors candidates[SI_MAX_CANDIDATES];
    Vectors output;
    const float* scores;
    uint32_t count;
    float epsilon;
};

struct MixShared {
    float sums[kNarrowWarps][SI_MAX_CANDIDATES][2];  // the score and the squares
};

struct JoinArgs {
    Header header;
    Vectors parts[SI_MAX_PARTS];  // each from its first column
    const float* norms[SI_MAX_PARTS];
    Vectors output;
    float epsilon;
};

constexpr uint32_t kMaxExperts = 1024;
constexpr uint32_t kMaxSlots = 16;
constexpr uint32_t kRouteThreads = 128;

struct Routing {
    Vectors logits;  // absent if the routes are already made
    Vectors routes;
    uint32_t normalise;
    si_scoring scoring;
    const float* bias;
    float scale;
    const float* factors;
};

struct RouteArgs {
    Header header;
    Routing routing;
};

struct alignas(16) RoutingShared {
    uint32_t keys[kMaxExperts];
    uint16_t candidates[kMaxExperts];
    uint32_t candidate_count;
    Route routes[kMaxSlots];
};

}  // namespace sparkinfer::gpu
