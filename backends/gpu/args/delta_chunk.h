// The arguments and scratch of the chunked delta rule. Shared by host and kernels.
#pragma once

#include "gpu/args/delta.h"

namespace sparkinfer::gpu {

// A chunk's rows make bands, and its matrices make squares, of a matrix instruction's size.
constexpr uint32_t kChunkRows = 64;
constexpr uint32_t kBandRows = 16;
constexpr uint32_t kChunkBands = kChunkRows / kBandRows;
constexpr uint32_t kChunkThreads = kChunkBands * kLanes;
constexpr uint32_t kLowerSquares = kChunkBands * (kChunkBands + 1) / 2;
constexpr uint32_t kScanBlocks = kDeltaSize / kBandRows / kChunkBands;  // per value head

// A lane's four words of a square of halves, in the order of mma_f16's A.
struct alignas(16) Fragment {
    uint32_t words[4];
};

// The same with words 1 and 2 exchanged, since mma_f16's B must be in neighbouring registers.
struct alignas(16) RightFragment {
    uint32_t words[4];
};

// Against bank conflicts, 16-byte piece p of row r lies at place p ^ (r % 8).
struct alignas(16) ChunkVectors {
    uint16_t rows[kChunkRows][kDeltaSize];
};

// One key head's queries and keys, at unit length.
struct ChunkKeys {
    ChunkVectors queries, keys;
};

// One value head's v, which the scan replaces with the read-out. Word w of
// bands[b][p][t][n] has value 4n + 2p + w % 2 of the band's rows 2t + 8 (w / 2) and the next. So
// the scan has its operands as they are, and the other kernels have four values to a lane.
struct ChunkValues {
    Fragment bands[kChunkBands][2][4][kLanes];
};

// One value head's weights, which kernels/delta_chunk_solve.cuh defines.
struct ChunkWeights {
    RightFragment update[kLowerSquares][kLanes], read[kLowerSquares][kLanes];
    float decay_from_start[kChunkRows], decay_to_end[kChunkRows];
};

// Each array is numbered chunk * heads + head.
struct DeltaChunkArgs : DeltaRuleArgs {
    ChunkKeys* keys;
    ChunkValues* values;
    ChunkWeights* weights;
};

struct DeltaSolveShared {
    ChunkKeys vectors;
    float system[kChunkRows][kChunkRows + 4];  // padded against bank conflicts
    float log_decay[kChunkRows], strength[kChunkRows];
    uint64_t barrier;
};

template <uint32_t kStages>
struct DeltaScanShared {
    ChunkKeys vectors[kStages];
    ChunkWeights weights[kStages];
    uint64_t barriers[2][2];  // by stage: of the vectors and of the weights
};

}  // namespace sparkinfer::gpu
