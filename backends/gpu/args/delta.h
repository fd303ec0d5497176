// The arguments of the delta rules.
#pragma once

#include "gpu/args/pass.h"

namespace sparkinfer::gpu {

constexpr uint32_t kDeltaThreads = 512;

struct DeltaRuleArgs {
    Header header;
    Vectors parts[3];  // q, k and v; or all three in the first
    Vectors gate, alpha, beta, output;
    const float* conv;
    const float* decay_rate;
    const float* decay_bias;
    const float* norm;
    uint32_t first_head;  // of this op, among the sequence's states
    uint32_t key_heads, value_heads;
    float epsilon, decay_floor;
};

struct alignas(16) DeltaShared {
    float activated[kDeltaChannels];
    float read_out[kDeltaSize];
    float sums[3][2 * kDeltaSize / kLanes];  // per warp: q.q, k.k and q.k
    float decays[kDeltaSize], strength;
};

constexpr uint32_t kChannelScanRows = kDeltaThreads / kLanes;

struct alignas(16) ChannelScanRow {
    float query[kDeltaSize], key[kDeltaSize], value[kDeltaSize], decays[kDeltaSize];
    float read_out[kDeltaSize], strength;
};

struct ChannelScanShared {
    ChannelScanRow rows[kChannelScanRows];
};

}  // namespace sparkinfer::gpu
