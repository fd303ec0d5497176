#include "cpu/sequence.h"

#include <algorithm>
#include <span>

#include "blocks/blocks.h"
#include "common/plan_facts.h"
#include "cpu/scalar_maths.h"
#include "platform/error.h"

namespace sparkinfer::cpu {
namespace {

// Each plane's live positions, oldest first. A window that is not full yet is padded at its end.
template <class Visit>
void for_each_plane(const Sequence& sequence, const CacheShape& shape, uint32_t length,
                    const Visit& visit) {
    const size_t oldest = shape.oldest(length);
    const size_t held = length - oldest;
    const size_t before_wrap = std::min(held, shape.entries - oldest % shape.entries);
    for (size_t plane = 0; plane < size_t{shape.heads} * shape.planes; ++plane) {
        visit(sequence.entry(shape, plane, oldest), before_wrap * shape.row_bytes);
        visit(sequence.entry(shape, plane, 0), (held - before_wrap) * shape.row_bytes);
        if (held < shape.window) visit(nullptr, (shape.window - held) * shape.row_bytes);
    }
}

// Visits the exported form's pieces in order. A null piece is padding.
template <class Visit>
void for_each_piece(const Sequence& sequence, uint32_t parts, uint32_t length, const Visit& visit) {
    const StateLayout& layout = sequence.layout;
    if ((parts & SI_STATE_RECURRENT) != 0) {
        visit(sequence.recurrent.data(), layout.recurrent_floats * sizeof(float));
        for (const CacheShape& shape : layout.caches) {
            if (shape.window != 0) for_each_plane(sequence, shape, length, visit);
        }
    }
    if ((parts & SI_STATE_CACHE) == 0) return;
    visit(sequence.tokens.data(), length * sizeof(int32_t));
    for (const auto* shapes : {&layout.caches, &layout.latent_caches}) {
        for (const CacheShape& shape : *shapes) {
            if (shape.window == 0) for_each_plane(sequence, shape, length, visit);
        }
    }
}

CacheShape attention_cache(const si_op& op, si_kv_type kv_type) {
    const si_attention& attention = op.attention;
    const si_type type = kv_type == SI_KV_Q8 ? SI_TYPE_Q8_0 : SI_TYPE_F16;
    if (attention.head_size % block_values(type) != 0) {
        fail(SI_UNSUPPORTED, op.name, ": an 8-bit cache needs a head size that 32 divides, not ",
             attention.head_size);
    }
    return {type, attention.kv_heads, 2, attention.window, row_bytes(type, attention.head_size)};
}

void require_nothing_staged(const Sequence& sequence) {
    if (sequence.staged_rows != 0) {
        fail(SI_INVALID_ARGUMENT, "the sequence has rows that await their commit");
    }
}

}  // namespace

StateLayout::StateLayout(const si_model_desc& desc)
    : capacity(desc.capacity),
      stash_rows(desc.companion.stash_rows),
      stash_width(desc.companion.stash_width) {
    if (desc.plan_count == 0) fail(SI_INVALID_ARGUMENT, "a model needs a plan");
    const si_plan& plan = desc.plans[0];
    const uint32_t most_rows = widest_rows(desc);
    vocabulary = vocabulary_of(plan);
    for (const si_op& op : std::span(plan.ops, plan.op_count)) {
        if (op.kind == SI_OP_ATTENTION) {
            caches.push_back(place_cache(attention_cache(op, desc.kv_type), most_rows));
        } else if (op.kind == SI_OP_LATENT_ATTENTION) {
            const size_t bytes =
                row_bytes(SI_TYPE_F16, plan.values[op.latent_attention.latent].width);
            latent_caches.push_back(place_cache({SI_TYPE_F16, 1, 1, 0, bytes}, most_rows));
        } else if (op.kind == SI_OP_DELTA_RULE) {
            const si_delta_rule& rule = op.delta_rule;
            recurrents.push_back(place_recurrent(rule.key_heads, rule.value_heads, rule.head_size,
                                                 rule.value_heads));
        } else if (op.kind == SI_OP_CHANNEL_DELTA) {
            const si_channel_delta& rule = op.channel_delta;
            channel_recurrents.push_back(place_recurrent(rule.heads, rule.heads, rule.head_size,
                                                         rule.heads * rule.head_size));
        }
    }
}

CacheShape StateLayout::place_cache(CacheShape shape, uint32_t most_rows) {
    const size_t ring = divide_up(size_t{shape.window} + most_rows, kCacheChunk) * kCacheChunk;
    shape.entries = shape.window != 0 ? std::min<size_t>(ring, capacity) : capacity;
    shape.offset = cache_bytes;
    cache_bytes += aligned(shape.token_bytes() * shape.entries);
    return shape;
}

RecurrentShape StateLayout::place_recurrent(uint32_t key_heads, uint32_t value_heads,
                                            uint32_t head_size, uint32_t decays) {
    const uint32_t channels = (2 * key_heads + value_heads) * head_size;
    const RecurrentShape shape = {recurrent_floats,
                                  recurrent_floats + size_t{SI_CONV_TAPS - 1} * channels,
                                  log_floats, channels, channels + decays + value_heads};
    recurrent_floats = shape.matrices + size_t{value_heads} * head_size * head_size;
    log_floats += size_t{SI_NARROW_ROWS} * shape.log_width;
    return shape;
}

uint64_t StateLayout::sequence_bytes() const {
    return capacity * sizeof(int32_t) + cache_bytes +
           (2 * recurrent_floats + log_floats + vocabulary + size_t{stash_rows} * stash_width) *
               sizeof(float);
}

uint64_t StateLayout::exported_bytes(uint32_t parts, uint32_t length) const {
    uint64_t token_bytes = sizeof(int32_t);
    uint64_t fixed_bytes = recurrent_floats * sizeof(float);
    for (const CacheShape& shape : latent_caches) token_bytes += shape.token_bytes();
    for (const CacheShape& shape : caches) {
        if (shape.window == 0) token_bytes += shape.token_bytes();
        fixed_bytes += shape.token_bytes() * shape.window;
    }
    return ((parts & SI_STATE_RECURRENT) != 0 ? fixed_bytes : 0) +
           ((parts & SI_STATE_CACHE) != 0 ? token_bytes * length : 0);
}

Sequence::Sequence(const StateLayout& state_layout)
    : layout(state_layout),
      tokens(layout.capacity),
      cache(layout.cache_bytes),
      recurrent(layout.recurrent_floats),
      staged_recurrent(layout.recurrent_floats),
      log(layout.log_floats),
      stash(size_t{layout.stash_rows} * layout.stash_width) {
    rewind(0);
}

void Sequence::keep_staged(uint32_t rows) {
    if (rows != 0) std::swap(recurrent, staged_recurrent);
    length += rows;
    staged_rows = 0;
}

void Sequence::rewind(uint32_t new_length) {
    require_nothing_staged(*this);
    if (new_length > length) {
        fail(SI_INVALID_ARGUMENT, "cannot rewind ", length, " tokens to ", new_length);
    }
    if (new_length == 0) {
        std::fill_n(recurrent.data(), layout.recurrent_floats, 0.0F);
    } else if (new_length != length && layout.exported_bytes(SI_STATE_RECURRENT, 0) != 0) {
        fail(SI_INVALID_ARGUMENT, "recurrent state can only be rewound to its start");
    }
    length = new_length;
}

void Sequence::export_state(uint32_t parts, void* data) const {
    require_nothing_staged(*this);
    auto* cursor = static_cast<std::byte*>(data);
    for_each_piece(*this, parts, length, [&](const void* piece, size_t bytes) {
        cursor = piece != nullptr ? std::copy_n(static_cast<const std::byte*>(piece), bytes, cursor)
                                  : std::fill_n(cursor, bytes, std::byte{});
    });
}

void Sequence::import_state(uint32_t parts, uint32_t new_length, const void* data) {
    require_nothing_staged(*this);
    if (new_length > layout.capacity) {
        fail(SI_CONTEXT_FULL, "a state of ", new_length, " tokens exceeds the context of ",
             layout.capacity);
    }
    if ((parts & SI_STATE_CACHE) == 0 && new_length > length) {
        fail(SI_INVALID_ARGUMENT, "a checkpoint at ", new_length, " tokens lies beyond the ",
             length, " that the sequence holds");
    }
    const auto* cursor = static_cast<const std::byte*>(data);
    for_each_piece(*this, parts, new_length, [&](void* piece, size_t bytes) {
        if (piece != nullptr) std::copy_n(cursor, bytes, static_cast<std::byte*>(piece));
        cursor += bytes;
    });
    length = new_length;
}

}  // namespace sparkinfer::cpu
