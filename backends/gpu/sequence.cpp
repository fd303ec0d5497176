// Exported state has a recurrent part (the delta rule's state, then the pages that hold each
// window) and a cache part (the tokens, then each other head's pages).
#include "gpu/sequence.h"

#include <algorithm>

#include "platform/error.h"

namespace sparkinfer::gpu {
namespace {

// Bytes of an export. Those past `filled` are zeros, and have no place in the sequence's memory.
struct Range {
    uint64_t offset, filled, bytes;
    const Cache* ending = nullptr;  // if the filled part ends with this cache's last page
};

// A window takes the same room at every length. It starts at a whole step of keys, since kernels
// read such steps.
template <class Visit>
void visit_window(const CachePlan& plan, uint32_t length, const Visit& visit) {
    const Cache& cache = plan.cache;
    const uint64_t page_bytes = uint64_t{2} * cache.half_bytes,
                   room =
                       (round_up(plan.window, kCacheKeyMultiple) + kCacheKeyMultiple) / kPageKeys;
    const uint32_t first = (length - std::min(length, plan.window)) / kCacheKeyMultiple *
                           kCacheKeyMultiple / kPageKeys,
                   count = divide_up(length, kPageKeys) - first, place = first % cache.pages,
                   wrapped = count - std::min(count, cache.pages - place);
    for (uint32_t head = 0; head < plan.kv_heads; ++head) {
        const uint64_t ring = cache.offset + head * cache.head_bytes,
                       ahead = (count - wrapped) * page_bytes;
        visit(Range{ring + place * page_bytes, ahead, ahead, wrapped == 0 ? &cache : nullptr});
        visit(Range{ring, wrapped * page_bytes, room * page_bytes - ahead,
                    wrapped != 0 ? &cache : nullptr});
    }
}

template <class Visit>
void visit_exported(const SequencePlan& plan, uint32_t state, uint32_t parts, uint32_t length,
                    const Visit& visit) {
    const auto add = [&](uint64_t offset, uint64_t bytes, const Cache* ending = nullptr) {
        visit(Range{offset, bytes, bytes, ending});
    };
    if ((parts & SI_STATE_RECURRENT) != 0) {
        add(plan.states[state].offset, plan.states[state].bytes);
        for (const CachePlan& cache : plan.caches) {
            if (cache.window != 0) visit_window(cache, length, visit);
        }
    }
    if ((parts & SI_STATE_CACHE) == 0) return;
    add(plan.tokens.offset + sizeof(SequenceHeader), sizeof(int32_t) * length);
    for (const std::vector<CachePlan>* caches : {&plan.caches, &plan.latent_caches}) {
        for (const auto& [cache, kv_heads, window] : *caches) {
            for (uint32_t head = 0; window == 0 && head < kv_heads; ++head) {
                add(cache.offset + head * cache.head_bytes,
                    uint64_t{divide_up(length, kPageKeys)} * 2 * cache.half_bytes, &cache);
            }
        }
    }
}

std::vector<Range> exported_ranges(const SequencePlan& plan, uint32_t state, uint32_t parts,
                                   uint32_t length) {
    std::vector<Range> ranges;
    visit_exported(plan, state, parts, length,
                   [&](const Range& range) { ranges.push_back(range); });
    return ranges;
}

// Keys that were aborted, or never written, must not show in an export.
void clear_keys_from(const Cache& cache, uint8_t* page, uint32_t first_key) {
    const auto clear = [&](uint8_t* begin, const uint8_t* end, uint32_t key_bytes) {
        for (; begin < end; begin += size_t{kPageKeys} * key_bytes) {
            std::memset(begin + size_t{first_key} * key_bytes, 0,
                        size_t{kPageKeys - first_key} * key_bytes);
        }
    };
    for (uint8_t* half : {page, page + cache.half_bytes}) {
        if (cache.type == SI_KV_F16) {
            clear(half, half + cache.half_bytes, 16);
            continue;
        }
        uint8_t* scales = half + size_t{cache.half_bytes} / (kBlock + 2) * kBlock;
        clear(half, scales, 8);
        clear(scales, half + cache.half_bytes, 2);
    }
}

}  // namespace

// It allocates nothing, since the backend's table gives it no way to fail.
uint64_t state_bytes(const SequencePlan& plan, uint32_t parts, uint32_t length) {
    uint64_t total = 0;
    visit_exported(plan, 0, parts, length, [&](const Range& range) { total += range.bytes; });
    return total;
}

Sequence::Sequence(Driver& driver, const SequencePlan& plan, uint32_t capacity)
    : driver_(driver), plan_(plan), capacity_(capacity), memory_(driver.allocate(plan.bytes)) {
    driver_.clear(memory(), plan_.tokens.bytes);
    driver_.clear(state(0), plan_.states[0].bytes);
}

DeltaState* Sequence::state(uint32_t which) const {
    return reinterpret_cast<DeltaState*>(memory() + plan_.states[which].offset);
}

const float* Sequence::bias() const {
    return is_biased_ ? reinterpret_cast<const float*>(memory() + plan_.bias.offset) : nullptr;
}

void Sequence::set_bias(const float* bias) {
    if (bias != nullptr) driver_.upload(memory() + plan_.bias.offset, bias, plan_.bias.bytes);
    is_biased_ = bias != nullptr;
}

void Sequence::require_nothing_staged() const {
    if (staged_rows_ != 0) {
        fail(SI_INVALID_ARGUMENT, "the sequence has rows that are neither committed nor aborted");
    }
}

void Sequence::require_room(uint32_t position, uint32_t rows) const {
    require_nothing_staged();
    if (position != length_) {
        fail(SI_INVALID_ARGUMENT, "a pass starts at position ", position, " of a sequence of ",
             length_, " tokens");
    }
    if (rows > capacity_ - length_) {
        fail(SI_CONTEXT_FULL, length_ + rows, " tokens exceed the context of ", capacity_);
    }
}

Span Sequence::stage(uint32_t first_row, uint32_t rows, bool wide) {
    require_nothing_staged();
    const Span span{memory(),
                    state(current_state_),
                    state(1 - current_state_),
                    reinterpret_cast<DeltaLogRow*>(memory() + plan_.log.offset),
                    first_row,
                    rows,
                    length_,
                    logged_rows_};
    logged_rows_ = 0;
    staged_rows_ = rows;
    staged_wide_ = wide;
    return span;
}

void Sequence::commit(uint32_t rows) {
    if (rows > staged_rows_ || (staged_wide_ && rows != 0 && rows != staged_rows_)) {
        fail(SI_INVALID_ARGUMENT, "cannot commit ", rows, " of ", staged_rows_, " staged rows");
    }
    if (rows != 0 && staged_wide_) current_state_ = 1 - current_state_;
    if (rows != 0 && !staged_wide_) logged_rows_ = rows;
    length_ += rows;
    staged_rows_ = 0;
}

void Sequence::rewind(uint32_t length) {
    require_nothing_staged();
    if (length == length_) return;
    if (length > length_ || (length != 0 && plan_.is_recurrent)) {
        fail(SI_INVALID_ARGUMENT, "cannot rewind this sequence from ", length_, " to ", length,
             " tokens");
    }
    driver_.clear(state(current_state_), plan_.states[0].bytes);
    logged_rows_ = 0;
    length_ = length;
}

void Sequence::export_state(uint32_t parts, uint8_t* data) const {
    require_nothing_staged();
    for (const Range& range : exported_ranges(plan_, current_state_, parts, length_)) {
        if (range.filled != 0) driver_.download(data, memory() + range.offset, range.filled);
        std::fill(data + range.filled, data + range.bytes, 0);
        if (range.ending != nullptr && length_ % kPageKeys != 0) {
            clear_keys_from(*range.ending,
                            data + range.filled - size_t{2} * range.ending->half_bytes,
                            length_ % kPageKeys);
        }
        data += range.bytes;
    }
}

void Sequence::import_state(uint32_t parts, uint32_t length, const uint8_t* data) {
    require_nothing_staged();
    const bool has_cache = (parts & SI_STATE_CACHE) != 0,
               has_recurrent = (parts & SI_STATE_RECURRENT) != 0;
    if (length > (has_cache ? capacity_ : length_)) {
        fail(SI_INVALID_ARGUMENT, "the sequence cannot take a state of ", length, " tokens");
    }
    if (!has_recurrent && plan_.is_recurrent) {
        fail(SI_INVALID_ARGUMENT, "the state lacks its recurrent part");
    }
    for (const Range& range : exported_ranges(plan_, current_state_, parts, length)) {
        driver_.upload(memory() + range.offset, data, range.filled);
        data += range.bytes;
    }
    logged_rows_ = 0;
    length_ = length;
}

}  // namespace sparkinfer::gpu
