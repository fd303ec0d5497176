// Where a model's weights and scratch go, worked out without a device.
#pragma once

#include <vector>

#include "common/plan_facts.h"
#include "common/state_spec.h"
#include "gpu/kernel_args.h"

namespace sparkinfer::gpu {

struct Extent {
    uint64_t offset = 0, bytes = 0;
};

// Scratch that launches use between themselves, beside the plans' values.
struct Workspace {
    Extent passes, upload;
    Extent split_partials, split_statistics, wide_queries, absorbed;
    Extent chunk_keys, chunk_values, chunk_weights;
    Extent gate, panels, parts, routed, shared;
    Extent tile_count, tiles, pairs;
    Extent scores, groups, candidates;
};

struct MemoryPlan {
    StateSpec state;
    std::vector<Extent> weights = {};
    std::vector<std::vector<uint64_t>> values = {};  // offsets in scratch, by plan
    Workspace workspace = {};
    uint64_t weight_bytes = 0, scratch_bytes = 0;
    uint64_t streamed_bytes = 0;  // follow the weights, and hold one op's streamed ones at a time
};

MemoryPlan plan_memory(const si_model_desc& desc);

// Without its address.
Matrix matrix_shape(const si_weight& weight);
uint64_t file_row_bytes(const si_weight& weight);

uint64_t query_head_bytes(const si_attention& attention, uint32_t rows);

// A wide pass splits its keys only if each split has so many, and each leaves so many bytes.
constexpr uint32_t kLeastSplitKeys = 256;
uint64_t split_bytes(const si_attention& attention, uint32_t rows);

}  // namespace sparkinfer::gpu
