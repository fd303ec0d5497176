// A sequence's state on the host, in one layout that belongs to no backend or split. Chat files
// store it, so read docs/chat-files.md before changing it.
//
// An image has three runs: the recurrences and sliding windows, which make a checkpoint; the
// tokens; and the other caches. Within a run the parts come in the order of their ops. Each part
// goes head by head, so a rank's share of it is one stretch of bytes.
#pragma once

#include <functional>

#include "exec/model.h"

namespace sparkinfer::exec {

uint64_t image_bytes(std::span<const StatePart> shape, StateParts parts, uint32_t length) noexcept;

struct ImageLayout {
    struct Section {
        uint64_t offset = 0, bytes = 0;  // no bytes if the image lacks the part
    };

    ImageLayout(std::span<const StatePart> shape, StateParts parts, uint32_t length);

    std::vector<Section> sections;  // by part
    Section tokens;
};

// The positions that an image has of a cache, and the room that it gives them. A window's room is
// the same at every length, and ends with zeros until it is full.
struct HeldTokens {
    HeldTokens(const StatePart& part, uint32_t length);

    uint32_t first, count, room;
};

// Some of a cache's tokens in memory: `room` of them are laid out in `form`, and `index` is the
// first that is meant.
template <class Byte>
struct CacheView {
    Byte* bytes;
    si_state_form form;
    uint32_t room, index;
};

constexpr si_state_form kImageForm = SI_STATE_BY_HEAD;

void copy_cached(const StatePart& part, const CacheView<const std::byte>& from,
                 const CacheView<std::byte>& to, uint32_t count);

// Between a backend's form of a recurrence and its section of an image. `first_input` is the row at
// which the convolution's inputs start there.
void pack_recurrence(const StatePart& part, si_state_form form, uint32_t first_input,
                     const std::byte* state, std::byte* section);
void unpack_recurrence(const StatePart& part, si_state_form form, const std::byte* section,
                       std::byte* state);

// What one device of a divided model holds: some of the parts, and a rank's heads of each.
struct StateShare {
    size_t first_part, part_count;
    uint32_t rank = 0, ranks = 1;
};

StateShape shape_of_share(std::span<const StatePart> whole, const StateShare& share);

// Calls visit(offset in the whole image, offset in the share's own, bytes), the tokens included.
void for_each_shared_stretch(std::span<const StatePart> whole, const StateShare& share,
                             StateParts parts, uint32_t length,
                             const std::function<void(uint64_t, uint64_t, uint64_t)>& visit);

}  // namespace sparkinfer::exec
