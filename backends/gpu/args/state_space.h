// The arguments of the plain recurrences: convolutions and state spaces.
#pragma once

#include <cstddef>

#include "gpu/args/rowwise.h"

namespace sparkinfer::gpu {

// Where an op's part lies in a sequence's state and in its log. common/state_spec.h has the inside.
struct PlainState {
    uint64_t offset, log_offset;
    uint32_t log_row_floats, wide;

    [[nodiscard]] SI_LAYOUT float* in(void* state) const {
        return static_cast<float*>(state) + offset / sizeof(float);
    }
    [[nodiscard]] SI_LAYOUT float* logged(const Span& span, uint32_t index) const {
        return static_cast<float*>(static_cast<void*>(span.log)) + log_offset / sizeof(float) +
               size_t{index} * log_row_floats;
    }
};

struct ConvolutionArgs {
    Header header;
    PlainState state;
    Vectors input, before, after, output;
    const float* taps;
    const float* bias;  // or null
    uint32_t activates;
};

constexpr uint32_t kStateSpaceThreads = SI_RUN_ROWS * kLanes;
constexpr uint32_t kMostSpaceSize = 4 * kLanes;  // of a head, and of a state's row

struct StateSpaceArgs {
    Header header;
    PlainState state;
    Vectors mixed, time, output;
    const float* decay_rate;
    const float* time_bias;
    const float* skip;
    uint32_t heads, groups, head_size, state_size;
};

// One head's inputs for one row.
struct alignas(16) StateSpaceRow {
    float b[kMostSpaceSize], c[kMostSpaceSize], u[kMostSpaceSize];
    float step, decay;
};

}  // namespace sparkinfer::gpu
