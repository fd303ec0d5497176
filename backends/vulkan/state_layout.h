// The parts of a sequence's memory: see Cache and Recurrence in shaders/args.h.
#pragma once

#include <vector>

#include "device.h"
#include "vulkan/shaders/args.h"

namespace sparkinfer::vulkan {

// With a window it is a ring, large enough that a pass overwrites no key that its abort needs.
struct CacheShape {
    uint32_t part, entries, entry_bytes, vector_bytes, window;
};

struct RecurrentShape {
    Recurrence places;  // but for the addresses
    uint32_t size, channels;
    bool by_channel;

    // Of the convolution's inputs that are state.
    [[nodiscard]] uint64_t history_bytes() const { return kConvHistory * sizeof(float) * channels; }
};

struct StateLayout {
    // The regions that come before the parts.
    enum Region : uint8_t { kTokens, kTable, kBias, kStash, kFirstPart };

    explicit StateLayout(const si_model_desc& desc);

    [[nodiscard]] uint64_t exported_bytes(uint32_t parts, uint32_t length) const;

    uint32_t capacity;
    std::vector<CacheShape> caches, latent_caches;
    // Those of the two ops count apart.
    std::vector<RecurrentShape> recurrents, channel_recurrents;
    std::vector<uint64_t> sizes;  // of the regions

private:
    CacheShape add_cache(uint32_t vectors, uint32_t vector_bytes, uint32_t entries,
                         uint32_t window);
    RecurrentShape add_recurrent(uint32_t key_heads, uint32_t value_heads, uint32_t size,
                                 bool by_channel);
    uint32_t add_part(uint64_t bytes);
};

}  // namespace sparkinfer::vulkan
