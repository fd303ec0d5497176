#include "cpu/sequence.h"

#include <algorithm>
#include <span>

#include "common/pass_rules.h"
#include "formats/blocks.h"
#include "platform/error.h"

namespace sparkinfer::cpu {
namespace {

// Visits the exported form's pieces in order.
template <class Visit>
void for_each_piece(const Sequence& sequence, uint32_t parts, size_t length, const Visit& visit) {
    if ((parts & SI_STATE_RECURRENT) != 0) {
        visit(sequence.recurrent.data(), sequence.layout.recurrent_floats * sizeof(float));
    }
    if ((parts & SI_STATE_CACHE) == 0) return;
    visit(sequence.tokens.data(), length * sizeof(int32_t));
    for (const CacheShape& shape : sequence.layout.caches) {
        for (uint32_t head = 0; head < shape.heads; ++head) {
            visit(sequence.keys(shape, head, 0), length * shape.row_bytes);
            visit(sequence.values(shape, head, 0), length * shape.row_bytes);
        }
    }
}

void require_nothing_staged(const Sequence& sequence) {
    if (sequence.staged_rows != 0) {
        fail(SI_INVALID_ARGUMENT, "the sequence has rows that await their commit");
    }
}

}  // namespace

StateLayout::StateLayout(const si_model_desc& desc)
    : capacity(desc.capacity), cache_type(desc.kv_type == SI_KV_Q8 ? SI_TYPE_Q8_0 : SI_TYPE_F16) {
    if (desc.plan_count == 0) fail(SI_INVALID_ARGUMENT, "a model needs a plan");
    vocabulary = vocabulary_of(desc.plans[0]);
    for (const si_op& op : std::span(desc.plans[0].ops, desc.plans[0].op_count)) {
        if (op.kind == SI_OP_ATTENTION) {
            const si_attention& attention = op.attention;
            if (attention.head_size % block_values(cache_type) != 0) {
                fail(SI_UNSUPPORTED, op.name,
                     ": an 8-bit cache needs a head size that 32 divides, not ",
                     attention.head_size);
            }
            const size_t bytes = row_bytes(cache_type, attention.head_size);
            caches.push_back({cache_bytes, bytes, attention.kv_heads});
            cache_bytes += aligned(2 * bytes * attention.kv_heads * capacity);
        } else if (op.kind == SI_OP_DELTA_RULE) {
            const si_delta_rule& rule = op.delta_rule;
            const uint32_t channels = (2 * rule.key_heads + rule.value_heads) * rule.head_size;
            const size_t matrices = recurrent_floats + size_t{SI_CONV_TAPS - 1} * channels;
            const uint32_t log_width = channels + 2 * rule.value_heads;
            recurrents.push_back({recurrent_floats, matrices, log_floats, channels, log_width});
            recurrent_floats =
                matrices + size_t{rule.value_heads} * rule.head_size * rule.head_size;
            log_floats += size_t{SI_NARROW_ROWS} * log_width;
        }
    }
}

uint64_t StateLayout::sequence_bytes() const {
    return capacity * sizeof(int32_t) + cache_bytes +
           (2 * recurrent_floats + log_floats + vocabulary) * sizeof(float);
}

uint64_t StateLayout::exported_bytes(uint32_t parts, uint32_t length) const {
    uint64_t token_bytes = sizeof(int32_t);
    for (const CacheShape& shape : caches) token_bytes += 2 * shape.row_bytes * shape.heads;
    return ((parts & SI_STATE_RECURRENT) != 0 ? recurrent_floats * sizeof(float) : 0) +
           ((parts & SI_STATE_CACHE) != 0 ? token_bytes * length : 0);
}

Sequence::Sequence(const StateLayout& state_layout)
    : layout(state_layout),
      tokens(layout.capacity),
      cache(layout.cache_bytes),
      recurrent(layout.recurrent_floats),
      staged_recurrent(layout.recurrent_floats),
      log(layout.log_floats) {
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
    } else if (new_length != length && layout.recurrent_floats != 0) {
        fail(SI_INVALID_ARGUMENT, "recurrent state can only be rewound to its start");
    }
    length = new_length;
}

void Sequence::export_state(uint32_t parts, void* data) const {
    require_nothing_staged(*this);
    auto* cursor = static_cast<std::byte*>(data);
    for_each_piece(*this, parts, length, [&](const void* piece, size_t bytes) {
        cursor = std::copy_n(static_cast<const std::byte*>(piece), bytes, cursor);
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
        std::copy_n(cursor, bytes, static_cast<std::byte*>(piece));
        cursor += bytes;
    });
    length = new_length;
}

}  // namespace sparkinfer::cpu
