// The pass, and the arguments of the kernels that belong to no op. The pass lives in device memory,
// so that a graph serves every position and sequence.
#pragma once

#include "gpu/layout.h"

namespace sparkinfer::gpu {

// An si_run, with the types that kernels read.
struct Span {
    int32_t* tokens;
    PageTable pages;
    DeltaState* state;
    DeltaState* spare_state;
    DeltaLogRow* log;
    uint32_t first_row, rows, position;
    uint32_t committed_log_rows;
};

struct Output {
    int32_t* tokens;
    uint32_t row, position;
    si_sampler sampler;
    const float* bias;     // or null
    const uint32_t* mask;  // in host memory, for whole groups of tokens; or null
};

struct Pass {
    Span spans[SI_NARROW_ROWS];  // by row; a wide pass has only the first
    Output outputs[SI_NARROW_ROWS];
    int32_t* sampled;  // one per output: in host memory, or the registers of a detached pass
};

// The first member of every kernel's arguments.
struct Header {
    Pass* pass;
    uint64_t* stamp;  // when profiling: takes the time at which the inputs were ready
};

constexpr uint32_t kPassEntries = 16;

// The entries of a pass from `first` on.
struct BeginPassArgs {
    Header header;
    Span spans[kPassEntries];
    Output outputs[kPassEntries];
    int32_t* sampled;
    uint32_t first, rows, wide;    // `rows` of the pass get their tokens
    int32_t tokens[kPassEntries];  // a wide pass's are already in its sequence
    const int32_t* registers;
    int32_t* row_tokens;  // in host memory; or null
};

constexpr uint32_t kCopyThreadWords = 4;

struct CopyArgs {
    Header header;
    uint32_t* to;
    const uint32_t* from;
    uint64_t words;
};

struct StampArgs {
    Header header;
};

struct RepackArgs {
    Header header;
    const uint8_t* file_rows;
    uint8_t* tiles;
    si_type type;
    uint32_t rows, columns, strip_tiles;
    float factor;  // of NVFP4
};

}  // namespace sparkinfer::gpu
