#include "gpu/memory_plan.h"

#include <algorithm>
#include <span>

#include "common/plan_facts.h"
#include "common/value_places.h"
#include "gpu/panel_plan.h"
#include "platform/error.h"

namespace sparkinfer::gpu {
namespace {

constexpr uint64_t kUploadBytes = 32 << 20, kAlignment = 256;
// Work is only cut into parts while processors are idle, so it takes little room.
constexpr uint64_t kMostPartBytes = 24 << 20;

class Arena {
public:
    Extent take(uint64_t bytes) {
        const Extent extent{end_, bytes};
        end_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
        return extent;
    }
    [[nodiscard]] uint64_t bytes() const { return end_; }

private:
    uint64_t end_ = 0;
};

void grow(Extent& extent, uint64_t bytes) {
    extent.bytes = std::max(extent.bytes, bytes);
}

// Large heads keep their queries where latent attention does.
bool has_large_heads(const si_op& op) {
    return op.kind == SI_OP_ATTENTION && op.attention.head_size == kLargeHeadSize;
}

uint64_t absorbed_bytes(const si_plan& plan, const si_op& op) {
    return uint64_t{2} * plan.max_rows *
           (op.kind == SI_OP_ATTENTION ? op.attention.heads * kLargeHeadSize
                                       : op.latent_attention.heads * kEntrySize);
}

void size_narrow_workspace(const si_model_desc& desc, const si_plan& plan, const si_op& op,
                           Workspace& workspace) {
    const auto size_splits = [&](uint32_t heads, uint32_t size) {
        const uint64_t partials = uint64_t{plan.max_rows} * heads * kMaxSplits;
        grow(workspace.split_partials, partials * size * sizeof(float));
        grow(workspace.split_statistics, partials * 2 * sizeof(float));
    };
    if (op.kind == SI_OP_ATTENTION && op.attention.query != SI_NONE) {
        size_splits(op.attention.heads, op.attention.head_size);
        if (has_large_heads(op)) grow(workspace.absorbed, absorbed_bytes(plan, op));
    } else if (op.kind == SI_OP_LATENT_ATTENTION) {
        size_splits(op.latent_attention.heads, kLatentSize);
        grow(workspace.absorbed, absorbed_bytes(plan, op));
    } else if (op.kind == SI_OP_PREPARED_EXPERTS) {
        grow(workspace.gate, sizeof(PreparedTile) * op.prepared_experts.slots *
                                 matrix_shape(desc.weights[op.prepared_experts.down]).strip_tiles);
    } else if (op.kind == SI_OP_CHAIN) {
        grow(workspace.groups,
             sizeof(Choice) * divide_up(plan.values[op.chain.output].width, kGroupTokens));
    } else if (op.kind == SI_OP_SAMPLE) {
        const uint32_t vocabulary = plan.values[op.sample.logits].width;
        grow(workspace.scores, sizeof(float) * head_rows(plan) * vocabulary);
        grow(workspace.candidates, sizeof(Choice) * head_rows(plan) * vocabulary);
        grow(workspace.groups, std::max(sizeof(TokenGroup), sizeof(GroupWeight)) * head_rows(plan) *
                                   divide_up(vocabulary, kGroupTokens));
    }
}

void size_wide_workspace(const si_model_desc& desc, const si_plan& plan, const si_op& op,
                         Workspace& workspace) {
    const auto float_bytes = [&](int32_t value) {
        return sizeof(float) * plan.max_rows * plan.values[value].slots * plan.values[value].width;
    };
    const auto size_parts = [&](uint32_t count, uint64_t bytes) {
        if (count > 1) grow(workspace.parts, std::min(kMostPartBytes, count * bytes));
    };
    if (op.kind == SI_OP_MATMUL) {
        grow(workspace.panels, most_panel_bytes(desc, op.matmul, plan.max_rows));
        uint64_t output_bytes = 0;
        uint32_t tiles = 0;
        for (const si_projection& projection : std::span(op.matmul.projections, op.matmul.count)) {
            if (projection.up.weight != SI_NONE) {
                grow(workspace.gate, float_bytes(projection.output));
            }
            output_bytes += float_bytes(projection.output);
            tiles = std::max(tiles, matrix_shape(desc.weights[projection.main.weight]).strip_tiles);
        }
        size_parts(std::min(tiles, kMostProductParts), output_bytes);
    } else if (op.kind == SI_OP_ROUTE) {
        const uint32_t pairs = plan.max_rows * plan.values[op.route.output].width;
        grow(workspace.tile_count, sizeof(uint32_t));
        grow(workspace.pairs, pairs * sizeof(uint32_t));
        grow(workspace.tiles, pairs * sizeof(ExpertTile));
    } else if (op.kind == SI_OP_EXPERT_UP) {
        grow(workspace.gate, float_bytes(op.expert_up.output));
    } else if (op.kind == SI_OP_LATENT_ATTENTION || has_large_heads(op)) {
        grow(workspace.absorbed, absorbed_bytes(plan, op));
    } else if (op.kind == SI_OP_ATTENTION && op.attention.query != SI_NONE) {
        grow(workspace.wide_queries,
             op.attention.kv_heads * query_head_bytes(op.attention, plan.max_rows));
        size_parts(std::min(desc.capacity / kLeastSplitKeys, kMaxSplits),
                   split_bytes(op.attention, plan.max_rows));
    } else if (op.kind == SI_OP_DELTA_RULE) {
        const uint64_t chunks = divide_up(plan.max_rows, kChunkRows);
        grow(workspace.chunk_keys, chunks * op.delta_rule.key_heads * sizeof(ChunkKeys));
        grow(workspace.chunk_values, chunks * op.delta_rule.value_heads * sizeof(ChunkValues));
        grow(workspace.chunk_weights, chunks * op.delta_rule.value_heads * sizeof(ChunkWeights));
    }
}

void size_expert_results(const si_plan& plan, const si_expert_down& down, Workspace& workspace) {
    const uint64_t bytes = sizeof(float) * plan.max_rows * plan.values[down.output].width;
    grow(workspace.shared, bytes);
    grow(workspace.routed, bytes * plan.values[down.routes].width);
}

// The passes and the tile map last from op to op. The rest serves one op at a time, so it overlaps:
// a narrow pass that runs between two ops of a wide one overwrites it.
void place_workspace(Workspace& workspace, Arena& scratch) {
    const auto place = [](Arena& arena, std::initializer_list<Extent*> extents) {
        for (Extent* extent : extents) *extent = arena.take(extent->bytes);
    };
    place(scratch, {&workspace.passes, &workspace.tile_count, &workspace.tiles, &workspace.pairs});
    const Arena start = scratch;
    const auto overlay = [&](std::initializer_list<Extent*> extents) {
        Arena arena = start;
        place(arena, extents);
        if (arena.bytes() > scratch.bytes()) scratch = arena;
    };
    overlay({&workspace.upload});
    overlay({&workspace.absorbed, &workspace.split_partials, &workspace.split_statistics});
    overlay({&workspace.parts, &workspace.wide_queries});
    overlay({&workspace.chunk_keys, &workspace.chunk_values, &workspace.chunk_weights});
    overlay({&workspace.gate});
    overlay({&workspace.panels});
    overlay({&workspace.routed, &workspace.shared});
    overlay({&workspace.scores, &workspace.groups, &workspace.candidates});
}

void place_streamed_weights(const si_model_desc& desc, const si_plan& plan, MemoryPlan& memory) {
    for (const si_op& op : std::span(plan.ops, plan.op_count)) {
        Arena room;
        for (const uint32_t index : streamed_weights(desc, plan, op)) {
            const si_weight& weight = desc.weights[index];
            memory.weights[index] = room.take(matrix_shape(weight).slab_bytes() * weight.slabs);
            memory.weights[index].offset += memory.weight_bytes;
        }
        memory.streamed_bytes = std::max(memory.streamed_bytes, room.bytes());
    }
}

}  // namespace

Matrix matrix_shape(const si_weight& weight) {
    const TileShape tile = tile_shape(weight.type);
    if (tile.bytes == 0) fail(SI_UNSUPPORTED, "no GPU kernel reads the type of ", weight.name);
    return {nullptr,
            weight.type,
            weight.rows,
            weight.columns,
            divide_up(weight.rows, kStripRows),
            divide_up(weight.columns, tile.columns),
            tile.bytes};
}

uint64_t file_row_bytes(const si_weight& weight) {
    const TileShape tile = tile_shape(weight.type);
    return uint64_t{weight.columns} / tile.block_values * tile.block_bytes;
}

uint64_t query_head_bytes(const si_attention& attention, uint32_t rows) {
    const uint32_t queries =
        round_up(rows * (attention.heads / attention.kv_heads), kMostBlockQueries);
    return uint64_t{queries} * attention.head_size * 2;
}

uint64_t split_bytes(const si_attention& attention, uint32_t rows) {
    return sizeof(float) * rows * attention.heads * (attention.head_size + 2);
}

MemoryPlan plan_memory(const si_model_desc& desc) {
    MemoryPlan memory{StateSpec(desc, SI_STATE_TILED)};
    Workspace& workspace = memory.workspace;
    Arena weights;
    for (const si_weight& weight : std::span(desc.weights, desc.weight_count)) {
        if (is_borrowed(desc, memory.weights.size())) {
            memory.weights.emplace_back();
            continue;
        }
        if (weight.role == SI_WEIGHT_VECTOR) {
            memory.weights.push_back(weights.take(weight.columns * sizeof(float)));
            continue;
        }
        const uint64_t bytes = matrix_shape(weight).slab_bytes() * weight.slabs;
        memory.weights.push_back(weights.take(weight.role == SI_WEIGHT_STREAMED ? 0 : bytes));
        const uint64_t row_bytes = file_row_bytes(weight);
        grow(workspace.upload, std::min(row_bytes * weight.rows * weight.slabs,
                                        std::max(kUploadBytes, row_bytes * kStripRows)));
    }
    memory.weight_bytes = weights.bytes();

    Arena scratch;
    workspace.passes.bytes = desc.plan_count * sizeof(Pass);
    for (const si_plan& plan : std::span(desc.plans, desc.plan_count)) {
        place_streamed_weights(desc, plan, memory);
        ValuePlaces places = place_values(plan, [](const si_value& value, uint64_t rows) {
            return rows * value.slots * vector_bytes(value.kind, value.width);
        });
        const uint64_t first = scratch.take(places.bytes).offset;
        for (uint64_t& offset : places.offsets) offset += first;
        memory.values.push_back(std::move(places.offsets));
        for (const si_op& op : std::span(plan.ops, plan.op_count)) {
            (is_wide(plan, op) ? size_wide_workspace : size_narrow_workspace)(desc, plan, op,
                                                                              workspace);
            if (op.kind == SI_OP_EXPERT_DOWN) size_expert_results(plan, op.expert_down, workspace);
        }
    }
    place_workspace(workspace, scratch);
    memory.scratch_bytes = scratch.bytes();
    return memory;
}

}  // namespace sparkinfer::gpu
