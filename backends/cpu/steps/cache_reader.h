// softmax(query . keys) * values over the cached positions that each row sees.
//
// Positions are taken in chunks at fixed places, with a running softmax. Stretches of chunks are
// dealt to eight streams in turn, and each head merges its streams in order. A row's sums therefore
// depend on its position alone. A narrow plan gives each stream to a thread, so that one row can
// occupy many. A wide plan has rows enough, and merges each stream as it ends, which saves memory.
#pragma once

#include <algorithm>

#include "cpu/steps/step.h"

namespace sparkinfer::cpu {

// Writes a key or a value as a cache of this type holds it.
void encode_entry(si_type type, const float* values, uint32_t count, std::byte* entry);

class CacheReader {
public:
    struct Heads {
        uint32_t count, key_size, value_size;
        bool see_block = false;
    };

    // Reserves its scratch in `step`.
    CacheReader(const Site& site, const Kernels& kernels, const Cache& cache, Heads heads,
                Step& step);

    // For the step to fill, scale included. A row's heads are adjacent.
    [[nodiscard]] float* query(const Pass& pass, size_t row, size_t head) const {
        return queries_.in(pass.shared_scratch) + (row * heads_.count + head) * heads_.key_size;
    }
    // The pass's own rows must be in the cache.
    void attend(const Pass& pass) const;
    // `sinks` has a further score for each head, or is null.
    void merge(const Pass& pass, uint32_t row, size_t head, float* result,
               const float* sinks = nullptr) const;

private:
    struct Softmax {
        float largest, total;
    };

    [[nodiscard]] uint32_t last_seen(const Row& row) const;
    [[nodiscard]] uint32_t streams_of(const Row& row) const;
    // Where a stream keeps its sums. In a wide plan, all but the first take turns in one slot.
    [[nodiscard]] size_t partial(size_t row, uint32_t stream, size_t head) const {
        return (row * slots_ + std::min(stream, slots_ - 1)) * heads_.count + head;
    }
    // Adds a stream's sums to those of the first.
    void fold(const Pass& pass, uint32_t row, uint32_t stream, size_t head) const;
    void run_stream(const Pass& pass, uint32_t first_row, uint32_t end_row, uint32_t first_head,
                    uint32_t stream, std::byte* scratch) const;
    void add_chunk(const Pass& pass, uint32_t row, uint32_t first_head, uint32_t chunk,
                   std::byte* scratch) const;

    const Kernels& kernels_;
    Cache cache_;
    Heads heads_;
    Multiply multiply_;
    uint32_t group_;  // the query heads of one task, which share a cache head
    bool is_wide_;
    uint32_t slots_;
    Region<float> queries_, sums_, scores_;
    Region<Softmax> softmaxes_;
    Region<std::byte> multiply_scratch_;
};

}  // namespace sparkinfer::cpu
