#include "vulkan/state_layout.h"

#include <algorithm>
#include <span>

#include "common/plan_facts.h"
#include "vulkan/arithmetic.h"

namespace sparkinfer::vulkan {

StateLayout::StateLayout(const si_model_desc& desc) : capacity(desc.capacity), sizes(kFirstPart) {
    if (desc.plan_count == 0) fail(SI_INVALID_ARGUMENT, "a model needs a plan");
    const si_plan& plan = desc.plans[0];
    const uint64_t most_rows = widest_rows(desc);
    for (const si_op& op : std::span(plan.ops, plan.op_count)) {
        if (op.kind == SI_OP_ATTENTION) {
            const uint32_t size = op.attention.head_size, window = op.attention.window;
            const uint32_t bytes =
                desc.kv_type == SI_KV_Q8 ? size + 4 * divide_up(size, 2 * kBlock) : 2 * size;
            const auto ring =
                static_cast<uint32_t>(std::min<uint64_t>(window + most_rows, capacity));
            caches.push_back(
                add_cache(2 * op.attention.kv_heads, bytes, window != 0 ? ring : capacity, window));
        } else if (op.kind == SI_OP_LATENT_ATTENTION) {
            const uint32_t size = plan.values[op.latent_attention.latent].width;
            latent_caches.push_back(add_cache(1, 2 * size, capacity, 0));
        } else if (op.kind == SI_OP_DELTA_RULE) {
            const si_delta_rule& rule = op.delta_rule;
            recurrents.push_back(
                add_recurrent(rule.key_heads, rule.value_heads, rule.head_size, false));
        } else if (op.kind == SI_OP_CHANNEL_DELTA) {
            const si_channel_delta& rule = op.channel_delta;
            channel_recurrents.push_back(
                add_recurrent(rule.heads, rule.heads, rule.head_size, true));
        }
    }
    sizes[kTokens] = (uint64_t{capacity} + 1) * sizeof(int32_t);
    sizes[kTable] = (sizes.size() - kFirstPart) * sizeof(Address);
    sizes[kBias] = vocabulary_of(plan) * sizeof(float);
    sizes[kStash] = sizeof(float) * desc.companion.stash_rows * desc.companion.stash_width;
}

uint32_t StateLayout::add_part(uint64_t bytes) {
    sizes.push_back(bytes);
    return static_cast<uint32_t>(sizes.size() - 1 - kFirstPart);
}

CacheShape StateLayout::add_cache(uint32_t vectors, uint32_t vector_bytes, uint32_t entries,
                                  uint32_t window) {
    const uint32_t entry_bytes = vectors * vector_bytes;
    return {add_part(uint64_t{entries} * entry_bytes), entries, entry_bytes, vector_bytes, window};
}

RecurrentShape StateLayout::add_recurrent(uint32_t key_heads, uint32_t value_heads, uint32_t size,
                                          bool by_channel) {
    const uint32_t channels = (2 * key_heads + value_heads) * size;
    const uint32_t matrix_bytes = 4 * value_heads * size * size;
    const uint32_t copy_bytes = matrix_bytes + 4 * (kConvHistory + kNarrowRows) * channels;
    const uint32_t row_bytes =
        4 * round_up(channels + value_heads * (by_channel ? size + 1 : 2), 4);
    const uint32_t part = add_part(2 * uint64_t{copy_bytes} + uint64_t{kNarrowRows} * row_bytes);
    return {{0, 0, part, copy_bytes, matrix_bytes, row_bytes, key_heads, value_heads},
            size,
            channels,
            by_channel};
}

uint64_t StateLayout::exported_bytes(uint32_t parts, uint32_t length) const {
    uint64_t fixed_bytes = 0, token_bytes = sizeof(int32_t);
    for (const auto* shapes : {&recurrents, &channel_recurrents}) {
        for (const RecurrentShape& shape : *shapes) {
            fixed_bytes += shape.places.matrix_bytes + shape.history_bytes();
        }
    }
    for (const auto* shapes : {&caches, &latent_caches}) {
        for (const CacheShape& shape : *shapes) {
            if (shape.window == 0) token_bytes += shape.entry_bytes;
            fixed_bytes += uint64_t{shape.window} * shape.entry_bytes;
        }
    }
    return ((parts & SI_STATE_RECURRENT) != 0 ? fixed_bytes : 0) +
           ((parts & SI_STATE_CACHE) != 0 ? token_bytes * length : 0);
}

}  // namespace sparkinfer::vulkan
