#include "exec/state_transfer.h"

#include <algorithm>

namespace sparkinfer::exec {

StateTransfer::StateTransfer(StateStore& store, StateParts parts, uint32_t length)
    : store_(store),
      parts_(parts),
      length_(length),
      layout_(StateShape(store.spec.parts.begin(), store.spec.parts.end()), parts, length) {}

bool StateTransfer::has_group(uint32_t group) const {
    return parts_ == kWholeState || store_.spec.groups[group].window != 0;
}

uint32_t StateTransfer::first_page(uint32_t group) const {
    const uint32_t window = store_.spec.groups[group].window;
    return window != 0 ? (length_ - std::min(length_, window)) / SI_PAGE_TOKENS : 0;
}

template <class Visit>
void StateTransfer::for_each_cache(uint32_t group, uint32_t page, const Visit& visit) const {
    for (size_t i = 0; i < store_.spec.parts.size(); ++i) {
        const PlacedPart& part = store_.spec.parts[i];
        if (part.is_recurrence() || part.group != group) continue;
        const HeldTokens held(part, length_);
        const uint32_t first = std::max(held.first, page * SI_PAGE_TOKENS);
        visit(part, layout_.sections[i].offset, held, first,
              std::min(length_, (page + 1) * SI_PAGE_TOKENS) - first);
    }
}

void StateTransfer::read(const Places& places, uint32_t first_input,
                         std::span<std::byte> image) const {
    const StateSpec& spec = store_.spec;
    const auto fetch = [&](si_address from, uint64_t bytes) {
        store_.queue.copy(store_.staging().address, from, bytes);
        store_.queue.finish();
        return static_cast<const std::byte*>(store_.staging().host);
    };
    for (size_t i = 0; i < spec.parts.size(); ++i) {
        const PlacedPart& part = spec.parts[i];
        const auto section = image.subspan(layout_.sections[i].offset, layout_.sections[i].bytes);
        if (part.is_recurrence() && places.state != 0) {
            pack_recurrence(part, spec.form, first_input,
                            fetch(places.state + part.offset, part.bytes), section.data());
        } else if (part.is_recurrence() || length_ < part.window) {
            std::ranges::fill(section, std::byte{});
        }
    }
    for (uint32_t group = 0; group < spec.groups.size(); ++group) {
        for (uint32_t page = first_page(group); has_group(group) && page < pages_for(length_);
             ++page) {
            const std::byte* bytes =
                fetch(*places.pages[group][page], spec.groups[group].page_bytes);
            for_each_cache(
                group, page,
                [&](const PlacedPart& part, uint64_t section, const HeldTokens& held,
                    uint32_t first, uint32_t count) {
                    copy_cached(
                        part,
                        {bytes + part.offset, spec.form, SI_PAGE_TOKENS, first % SI_PAGE_TOKENS},
                        {&image[section], kImageForm, held.room, first - held.first}, count);
                });
        }
    }
    if (const auto [offset, bytes] = layout_.tokens; bytes != 0)
        store_.queue.call(&si_backend::download, &image[offset], places.tokens, bytes);
}

void StateTransfer::write(const Places& places, std::span<const std::byte> image) const {
    const StateSpec& spec = store_.spec;
    const auto send = [&](si_address to, uint64_t bytes, const auto& fill) {
        fill(static_cast<std::byte*>(store_.staging().host));
        store_.queue.copy(to, store_.staging().address, bytes);
        store_.queue.finish();
    };
    for (size_t i = 0; i < spec.parts.size(); ++i) {
        const PlacedPart& part = spec.parts[i];
        if (!part.is_recurrence()) continue;
        send(places.state + part.offset, part.bytes, [&](std::byte* bytes) {
            unpack_recurrence(part, spec.form, &image[layout_.sections[i].offset], bytes);
        });
    }
    for (uint32_t group = 0; group < spec.groups.size(); ++group) {
        const uint64_t page_bytes = spec.groups[group].page_bytes;
        for (uint32_t page = first_page(group); has_group(group) && page < pages_for(length_);
             ++page) {
            send(*places.pages[group][page], page_bytes, [&](std::byte* bytes) {
                // Kernels multiply the keys just before a window by zero, so those must be finite.
                if (page == first_page(group)) std::fill_n(bytes, page_bytes, std::byte{});
                for_each_cache(group, page,
                               [&](const PlacedPart& part, uint64_t section, const HeldTokens& held,
                                   uint32_t first, uint32_t count) {
                                   copy_cached(
                                       part,
                                       {&image[section], kImageForm, held.room, first - held.first},
                                       {bytes + part.offset, spec.form, SI_PAGE_TOKENS,
                                        first % SI_PAGE_TOKENS},
                                       count);
                               });
            });
        }
    }
    if (const auto [offset, bytes] = layout_.tokens; bytes != 0)
        store_.queue.call(&si_backend::upload, places.tokens, &image[offset], bytes);
}

}  // namespace sparkinfer::exec
