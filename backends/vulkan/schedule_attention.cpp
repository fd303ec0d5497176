// Both attention ops: append, attend in splits, and merge.
#include <algorithm>
#include <bit>
#include <cmath>

#include "blocks/blocks.h"
#include "vulkan/schedule.h"

namespace sparkinfer::vulkan {
namespace {

enum Region : uint8_t { kQueries, kSums, kWeights, kFound };

constexpr uint32_t kMostQueries = 8;  // of a workgroup of `attend`
constexpr uint32_t kMostKeySize = 640, kMostValueSize = 512;
static_assert(kMostKeySize <= 4 * kNormThreads);
// Enough workgroups of one row for a large device.
constexpr uint32_t kWantedGroups = 512, kMostSplits = 128;
constexpr uint32_t kMergeWays = 16;

// The largest multiple of a block, up to `most`, that divides both sizes.
uint32_t common_part(uint32_t first, uint32_t second, uint32_t most) {
    while (first % most != 0 || second % most != 0) most -= kBlock;
    return most;
}

}  // namespace

struct Schedule::Heads {
    uint32_t count, kv_heads, key_size, value_size;
    bool is_q8;
    uint32_t scale_size;  // scores are divided by its root
};

// The splits depend on the op and the context alone, and so do a row's sums.
Cache Schedule::bind_cache(const Heads& heads) {
    const PlacedPart& part = state_.part_of(*op_);
    require(heads.count % heads.kv_heads == 0, "its cache heads do not divide its heads");
    require_blocks(heads.key_size);
    require_blocks(heads.value_size);
    const uint32_t group = heads.count / heads.kv_heads;
    const uint32_t head_queries = round_up(rows_ * group, is_wide_ ? kQueryPadding : 1);
    const uint32_t keys = part.seen_tokens(desc_.capacity);
    const uint32_t row_groups = heads.kv_heads * divide_up(group, kMostQueries);
    const uint32_t splits =
        std::min({divide_up(kWantedGroups, row_groups), divide_up(keys, kSplitKeys), kMostSplits});
    return {
        .pass = places_.pass,
        .queries = scratch(kQueries, uint64_t{2} * heads.kv_heads * head_queries * heads.key_size),
        .offset = static_cast<uint32_t>(part.offset),
        .page_group = part.group,
        .page_groups = static_cast<uint32_t>(state_.groups.size()),
        .entry_bytes = static_cast<uint32_t>(part.token_bytes(state_.form)),
        .vector_bytes = part.vector_bytes(state_.form),
        .window = part.window,
        .group = group,
        .head_queries = head_queries,
        .splits = is_wide_ ? 1 : splits};
}

void Schedule::add_wide_attend(const AttendArgs& args, const Heads& heads) {
    const auto [m, n, k] = tuning_.matrices;
    const auto grid = [&, queries = 4 * m](uint32_t part) {
        return Grid{heads.value_size / part, divide_up(rows_ * args.cache.group, queries),
                    heads.kv_heads};
    };
    const uint32_t size = heads.key_size;
    if (tuning_.reduces_matrices && size == heads.value_size && size <= kMostHeadSize) {
        const uint32_t part = common_part(size, size, 128);
        const uint32_t keys = (size <= 128 ? 4 : 2) * n;
        add({{"register_attend", 4 * tuning_.lanes, {m, n, k, size, keys, heads.is_q8, part}},
             grid(part),
             args},
            "many rows, on cooperative matrices that can be reduced");
        return;
    }
    const uint32_t part = common_part(heads.value_size, heads.value_size, 16 * n);
    const uint32_t slice = common_part(size, part, 128);
    add({{"matrix_attend",
          4 * tuning_.lanes,
          {m, n, k, size, heads.value_size, heads.is_q8, part, slice}},
         grid(part),
         args},
        "many rows, on cooperative matrices");
}

void Schedule::add_merge(const AttentionMergeArgs& args, const char* reason) {
    const Kernel kernel{"attention_merge",
                        is_wide_ ? kFewThreads : kMergeWays * kOctet,
                        {is_wide_ ? 1 : kMergeWays, args.target.kind, args.sigmoid_gates.width != 0,
                         args.softplus_gates.width != 0,
                         op_->kind == SI_OP_ATTENTION && op_->attention.sinks != SI_NONE}};
    add({kernel, is_wide_ ? by_columns(args.target.width) : Grid{args.target.width / kBlock, rows_},
         args},
        reason);
}

AttentionMergeArgs Schedule::add_attend(const Cache& cache, const Heads& heads) {
    const uint64_t results = uint64_t{heads.kv_heads} * cache.head_queries * cache.splits;
    const AttendArgs args{cache,
                          scratch(kSums, results * heads.value_size * sizeof(float)),
                          scratch(kWeights, results * 2 * sizeof(float)),
                          rows_,
                          is_wide_,
                          1 / std::sqrt(static_cast<float>(heads.scale_size))};
    if (is_wide_ && tuning_.matrices.m != 0) {
        add_wide_attend(args, heads);
    } else {
        const uint32_t queries =
            is_wide_ ? kMostQueries : std::min(std::bit_ceil(cache.group), kMostQueries);
        const uint32_t parts = is_wide_ ? divide_up(rows_ * cache.group, queries)
                                        : rows_ * divide_up(cache.group, queries);
        add({{"attend",
              kSplitKeys * kOctet,
              {heads.key_size, heads.value_size, heads.is_q8, queries}},
             {cache.splits, parts, heads.kv_heads},
             args},
            is_wide_ ? "many rows, without cooperative matrices" : "up to 16 rows, in splits");
    }
    Step& step = steps.back();
    step.cache = &state_.part_of(*op_);
    step.dispatch.work = uint64_t{rows_} * heads.count * (heads.key_size + heads.value_size) *
                         step.cache->seen_tokens(length_) * (is_wide_ ? 2 : 8);
    return {.cache = cache, .sums = args.sums, .weights = args.weights, .size = heads.value_size};
}

void Schedule::add_attention(const si_attention& op) {
    const uint32_t size = op.head_size;
    require(size <= kMostValueSize, "its head size is above 512");
    require(op.rope_size <= size && op.rope_size % (op.rope_pairing == SI_ROPE_NEOX ? 8 : 4) == 0,
            "its RoPE does not cover whole runs of 4 dimensions");
    require(op.sees_block == 0 || !is_wide_, "it sees its whole block in a wide plan");
    const Heads heads{op.heads, op.kv_heads, size, size, desc_.kv_type == SI_KV_Q8, size};
    Cache cache = bind_cache(heads);
    cache.values_offset = cache.entry_bytes / 2;
    cache.sees_block = op.sees_block;
    const Vectors query = in_slots(value(op.query), op.gated != 0 ? 2 * size : size);
    const AttentionPrepareArgs args{cache,
                                    query,
                                    in_slots(value(op.key), size),
                                    in_slots(value(op.value), size),
                                    vector(op.query_norm),
                                    vector(op.key_norm),
                                    vector(op.frequencies),
                                    op.query != SI_NONE ? op.heads : 0,
                                    op.kv_heads,
                                    op.rope_size,
                                    op.rope_pairing == SI_ROPE_NEOX,
                                    heads.is_q8,
                                    op.rope_scale,
                                    op.epsilon};
    add({{"attention_prepare", kManyThreads, {size}},
         by_heads(args.heads + 2 * op.kv_heads, size),
         args},
        "it applies RoPE and appends");
    if (op.query == SI_NONE) return;

    AttentionMergeArgs merge = add_attend(cache, heads);
    merge.target = value(op.output);
    if (op.gated != 0) merge.sigmoid_gates = from_column(query, size);
    merge.softplus_gates = value(op.gate);
    merge.sinks = vector(op.sinks);
    add_merge(merge, "it normalises and gates");
}

// It has the absorbed form at every width. The heads' two products take a slab for each slot.
void Schedule::add_latent_attention(const si_latent_attention& op) {
    const si_weight &key_up = desc_.weights[op.key_up], &value_up = desc_.weights[op.value_up];
    const Vectors latent = value(op.latent), target = value(op.output);
    const uint32_t rank = key_up.rows, query_size = key_up.columns + latent.width - rank;
    require(!is_rotated(key_up.type) && !is_rotated(value_up.type),
            "its heads' matrices are rotated");
    require(latent.width <= kMostKeySize && rank <= kMostValueSize,
            "its entries exceed 640 values, or its latent 512");
    require_blocks(value_up.rows);
    const Heads heads{op.heads, 1, latent.width, rank, false, query_size};
    const Cache cache = bind_cache(heads);
    const Vectors query = in_slots(value(op.query), query_size);
    add({{"latent_append", kNormThreads},
         {1, rows_},
         LatentAppendArgs{cache, latent, from_column(query, key_up.columns), vector(op.latent_norm),
                          rank, op.epsilon}},
        "it normalises and appends");
    const Vectors absorbed{cache.queries, 2 * latent.width * op.heads, 2 * latent.width, rank,
                           kPlainHalves};
    add_product({.first = {op.key_up, SI_NONE, query}, .target = absorbed, .slots = op.heads});
    steps.back().dispatch.is_independent = true;

    AttentionMergeArgs merge = add_attend(cache, heads);
    merge.target = scratch_floats(kFound, op.heads * rank);
    add_merge(merge, "it normalises");
    const Vectors expanded = scratch_floats(kQueries, target.width);
    add_product({.first = {op.value_up, SI_NONE, in_slots(merge.target, rank)},
                 .target = in_slots(expanded, value_up.rows),
                 .slots = op.heads});
    add({{"quantise", kFewThreads},
         by_columns(target.width),
         QuantiseArgs{expanded, target, value(op.gate).at}},
        "it gates and stores");
}

}  // namespace sparkinfer::vulkan
