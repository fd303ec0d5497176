// A sequence's caches and recurrent state, and their exported form.
#pragma once

#include <optional>
#include <vector>

#include "backend.h"
#include "cpu/buffer.h"

namespace sparkinfer::cpu {

// One attention op's cache: for each head `capacity` keys, then `capacity` values.
struct CacheShape {
    size_t offset = 0, row_bytes = 0;
    uint32_t heads = 0;
};

// One delta-rule op's state, in floats: the convolution's last inputs, oldest first, and a matrix
// per value head. Its log has the `mixed`, `alpha` and `beta` of each row of a narrow pass.
struct RecurrentShape {
    size_t window = 0, matrices = 0, log = 0;
    uint32_t channels = 0, log_width = 0;
};

struct StateLayout {
    explicit StateLayout(const si_model_desc& desc);

    [[nodiscard]] uint64_t sequence_bytes() const;
    [[nodiscard]] uint64_t exported_bytes(uint32_t parts, uint32_t length) const;

    uint32_t capacity, vocabulary = 0;
    si_type cache_type;
    std::vector<CacheShape> caches;
    std::vector<RecurrentShape> recurrents;
    size_t cache_bytes = 0, recurrent_floats = 0, log_floats = 0;
};

// A pass appends to the caches and tokens beyond `length`, and reads `recurrent` to write
// `staged_recurrent`. Keeping its rows moves `length` and swaps the two.
struct Sequence {
    explicit Sequence(const StateLayout& state_layout);

    [[nodiscard]] std::byte* keys(const CacheShape& shape, size_t head, size_t position) const {
        return cache.data() + shape.offset +
               (2 * head * layout.capacity + position) * shape.row_bytes;
    }
    [[nodiscard]] std::byte* values(const CacheShape& shape, size_t head, size_t position) const {
        return keys(shape, head, layout.capacity + position);
    }

    void keep_staged(uint32_t rows);
    void rewind(uint32_t new_length);
    void export_state(uint32_t parts, void* data) const;
    void import_state(uint32_t parts, uint32_t new_length, const void* data);

    const StateLayout& layout;
    uint32_t length = 0, staged_rows = 0, staged_plan = 0;
    std::optional<int32_t> last_sampled;
    std::vector<float> bias;  // of each token, or empty
    Buffer<int32_t> tokens;
    Buffer<> cache;
    Buffer<float> recurrent, staged_recurrent, log;
};

}  // namespace sparkinfer::cpu
