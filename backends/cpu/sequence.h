// A sequence's caches and recurrent state, and their exported form.
#pragma once

#include <optional>
#include <vector>

#include "cpu/buffer.h"
#include "device.h"

namespace sparkinfer::cpu {

// Positions from a multiple of this to the next are adjacent in every cache.
constexpr uint32_t kCacheChunk = 64;

// One op's cache: for each head `entries` keys, then as many values. A latent cache has one plane,
// which serves as both. With a window it is a ring, large enough that a pass overwrites no key that
// its abort would need.
struct CacheShape {
    si_type type = SI_TYPE_F16;
    uint32_t heads = 0, planes = 0, window = 0;
    size_t row_bytes = 0, offset = 0, entries = 0;

    [[nodiscard]] size_t token_bytes() const { return row_bytes * heads * planes; }
    // The first position that the last of `length` tokens sees.
    [[nodiscard]] uint32_t oldest(uint32_t length) const {
        return window != 0 && length > window ? length - window : 0;
    }
};

// One delta-rule op's state, in floats: the convolution's last inputs, oldest first, and a matrix
// per value head. Its log has the inputs, the gate aside, of each row of a narrow pass.
struct RecurrentShape {
    size_t window = 0, matrices = 0, log = 0;
    uint32_t channels = 0, log_width = 0;
};

struct StateLayout {
    explicit StateLayout(const si_model_desc& desc);

    [[nodiscard]] uint64_t sequence_bytes() const;
    [[nodiscard]] uint64_t exported_bytes(uint32_t parts, uint32_t length) const;

    uint32_t capacity, vocabulary = 0;
    std::vector<CacheShape> caches, latent_caches;
    std::vector<RecurrentShape> recurrents, channel_recurrents;
    size_t cache_bytes = 0, recurrent_floats = 0, log_floats = 0;
    uint32_t stash_rows, stash_width;

private:
    CacheShape place_cache(CacheShape shape, uint32_t most_rows);
    RecurrentShape place_recurrent(uint32_t key_heads, uint32_t value_heads, uint32_t head_size,
                                   uint32_t decays);
};

// A pass appends to the caches and tokens beyond `length`, and reads `recurrent` to write
// `staged_recurrent`. Keeping its rows moves `length` and swaps the two.
struct Sequence {
    explicit Sequence(const StateLayout& state_layout);

    // `plane` counts through all heads.
    [[nodiscard]] std::byte* entry(const CacheShape& shape, size_t plane, size_t position) const {
        return cache.data() + shape.offset +
               (plane * shape.entries + position % shape.entries) * shape.row_bytes;
    }
    [[nodiscard]] std::byte* keys(const CacheShape& shape, size_t head, size_t position) const {
        return entry(shape, head * shape.planes, position);
    }
    [[nodiscard]] std::byte* values(const CacheShape& shape, size_t head, size_t position) const {
        return entry(shape, (head + 1) * shape.planes - 1, position);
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
    Buffer<float> recurrent, staged_recurrent, log, stash;
};

}  // namespace sparkinfer::cpu
