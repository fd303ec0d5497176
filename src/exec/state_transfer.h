// Moves a sequence's state between a device and an image on the host, a page or a layer at a time,
// and converts between the backend's form and the image's on the way.
#pragma once

#include "exec/state_image.h"
#include "exec/state_store.h"

namespace sparkinfer::exec {

class StateTransfer {
public:
    struct Places {
        std::span<const std::vector<Block>> pages;  // by group and page
        si_address state, tokens;
    };

    StateTransfer(StateStore& store, StateParts parts, uint32_t length);

    [[nodiscard]] bool has_group(uint32_t group) const;
    [[nodiscard]] uint32_t first_page(uint32_t group) const;

    // `first_input` is as for pack_recurrence. A state of 0 is all zeros.
    void read(const Places& places, uint32_t first_input, std::span<std::byte> image) const;
    // The places must have all their blocks.
    void write(const Places& places, std::span<const std::byte> image) const;

private:
    // Calls visit(part, its section's offset, its tokens, the first position, the count) for the
    // caches of a group, with the positions that lie in one page.
    template <class Visit>
    void for_each_cache(uint32_t group, uint32_t page, const Visit& visit) const;

    StateStore& store_;
    StateParts parts_;
    uint32_t length_;
    ImageLayout layout_;
};

}  // namespace sparkinfer::exec
