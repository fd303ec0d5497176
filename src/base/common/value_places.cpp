#include "common/value_places.h"

#include <deque>

#include "common/plan_facts.h"

namespace sparkinfer {
namespace {

constexpr uint64_t kAlignment = 256;

// Memory for values of one shape, which follow each other.
struct Buffer {
    si_value shape;
    bool is_in_head;
    uint64_t bytes;
    std::vector<bool> live;  // by op
    uint32_t free_from = 0;  // the op after the last reader of its latest value
    uint64_t offset = 0;

    [[nodiscard]] bool takes(const si_value& value, bool in_head, uint32_t writer) const {
        return shape.exposed == 0 && free_from <= writer && is_in_head == in_head &&
               shape.kind == value.kind && shape.width == value.width && shape.slots == value.slots;
    }

    [[nodiscard]] bool meets(const Buffer& other) const {
        for (size_t i = 0; i < live.size(); ++i) {
            if (live[i] && other.live[i]) return true;
        }
        return false;
    }
};

// Kernels read packed vectors in whole tiles. The padding is never written, and must stay zero.
bool has_padding(const si_value& value) {
    constexpr uint32_t kTileColumns = 256;
    return (value.kind == SI_VALUE_Q8 || value.kind == SI_VALUE_F16) &&
           value.width % kTileColumns != 0;
}

// Largest first, each at the lowest place that is free while it lives.
ValuePlaces place_buffers(std::deque<Buffer>& buffers, uint64_t largest_piece) {
    std::vector<Buffer*> by_size, by_offset;
    for (Buffer& buffer : buffers) by_size.push_back(&buffer);
    std::ranges::stable_sort(by_size, std::greater{}, &Buffer::bytes);
    ValuePlaces places{.pieces = {0}};
    for (Buffer* buffer : by_size) {
        for (const Buffer* other : by_offset) {
            if (other->offset < buffer->offset + buffer->bytes && buffer->meets(*other)) {
                buffer->offset = std::max(buffer->offset, other->offset + other->bytes);
                const uint64_t used = buffer->offset % largest_piece;
                if (used != 0 && used + buffer->bytes > largest_piece)
                    buffer->offset += largest_piece - used;
            }
        }
        by_offset.insert(std::ranges::upper_bound(by_offset, buffer->offset, {}, &Buffer::offset),
                         buffer);
        places.bytes = std::max(places.bytes, buffer->offset + buffer->bytes);
        const size_t piece = buffer->offset / largest_piece;
        places.pieces.resize(std::max(places.pieces.size(), piece + 1));
        places.pieces[piece] =
            std::max(places.pieces[piece], buffer->offset % largest_piece + buffer->bytes);
    }
    return places;
}

}  // namespace

ValuePlaces place_values(const si_plan& plan, const ValueBytes& bytes_of, uint64_t largest_piece) {
    std::vector<uint32_t> ends(plan.value_count);
    for (uint32_t i = 0; i < plan.op_count; ++i) {
        for_each<Use::kOutput>(plan.ops[i], [&](int32_t value) { ends[value] = i + 1; });
        for_each<Use::kInput>(plan.ops[i], [&](int32_t value) { ends[value] = i + 1; });
    }
    std::deque<Buffer> buffers;
    std::vector<const Buffer*> buffer_of(plan.value_count);
    const auto add_buffer = [&](const si_value& value, bool in_head, uint32_t rows) {
        const uint64_t bytes = (bytes_of(value, rows) + kAlignment - 1) / kAlignment * kAlignment;
        // Narrow buffers are small, and a head may run several times on one trunk's results.
        const bool is_kept = !is_wide(plan) || in_head || value.exposed != 0 || has_padding(value);
        return &buffers.emplace_back(
            Buffer{value, in_head, bytes, std::vector(plan.op_count, is_kept)});
    };
    for (uint32_t i = 0; i < plan.value_count; ++i) {
        if (plan.values[i].exposed != 0)
            buffer_of[i] = add_buffer(plan.values[i], false, plan.max_rows);
    }
    for (uint32_t i = 0; i < plan.op_count; ++i) {
        for_each<Use::kOutput>(plan.ops[i], [&](int32_t index) {
            const si_value& value = plan.values[index];
            if (value.exposed != 0) return;
            const bool in_head = i >= plan.head_begin;
            const auto vacant = std::ranges::find_if(
                buffers, [&](const Buffer& buffer) { return buffer.takes(value, in_head, i); });
            Buffer* buffer = vacant != buffers.end()
                                 ? &*vacant
                                 : add_buffer(value, in_head, most_rows(plan, plan.ops[i]));
            std::fill(buffer->live.begin() + i, buffer->live.begin() + ends[index], true);
            buffer->free_from = ends[index];
            buffer_of[index] = buffer;
        });
    }
    ValuePlaces places = place_buffers(buffers, largest_piece);
    for (const Buffer* buffer : buffer_of)
        places.offsets.push_back(buffer != nullptr ? buffer->offset : 0);
    return places;
}

}  // namespace sparkinfer
