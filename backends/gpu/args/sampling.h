// The arguments of sampling and of what reads logits.
#pragma once

#include "gpu/args/narrow.h"

namespace sparkinfer::gpu {

constexpr uint32_t kGroupTokens = 256;
constexpr uint32_t kScoreWarps = 8;
constexpr uint32_t kPickThreads = 512;

struct Choice {
    float score;
    int32_t token;
};

// What the second sampling kernel needs of kGroupTokens logits.
struct alignas(16) TokenGroup {
    Choice best, drawn;
};

struct SampleArgs {
    Header header;
    Vectors logits, scores;
    TokenGroup* groups;  // [output][group]
    Choice* candidates;  // [output][vocabulary]
};

struct PickShared {
    uint32_t bins[2][256];
    Choice warp_choices[kPickThreads / kLanes];
    uint64_t remaining;
    uint32_t prefix, candidate_count;
};

struct ChainArgs {
    Header header;
    Vectors logits, output, link, shifts;
    Matrix table;
    const float* places;
    Choice* winners;  // of each group, in the latest output
    uint32_t lead, first_output, output_count;
};

// The best of a group's raw logits, and the group's sum of exp(logit - best).
struct alignas(16) GroupWeight {
    Choice best;
    float sum;
};

struct LogprobArgs {
    Header header;
    Vectors logits;
    GroupWeight* groups;   // [output][group]
    si_logprobs* results;  // in host memory, one per output
    uint32_t top_count;
};

}  // namespace sparkinfer::gpu
