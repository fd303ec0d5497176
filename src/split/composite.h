// Makes a group of parts look like one backend's model, so that the scheduler needs no other case.
#pragma once

#include "split/member.h"

namespace sparkinfer::split {

// By holder.
using States = std::span<const std::span<std::byte>>;

class Group {
public:
    virtual ~Group() = default;

    // It has the embedding, the head and any companion, and so gives every result.
    [[nodiscard]] virtual Member& leader() = 0;
    // For each part that has state, a member with the same sizes.
    [[nodiscard]] virtual std::vector<const Member*> holders(uint32_t model) const = 0;
    // Returns the leader's result.
    virtual uint32_t submit(const Command& command, const Local& local, States states) = 0;
    virtual void list_stages(uint32_t plan, uint32_t rows, const Local& local) const = 0;
    // Of the first part that has one.
    [[nodiscard]] virtual const char* kernel_notice() const = 0;
};

// Its create_model makes only companions, and gives the one that the group already has. Weights
// go by their index in the whole model. A state is each holder's recurrent part, the tokens, and
// then each holder's caches.
const si_backend& composite_backend(bool asynchronous);

// A model of that backend.
si_model* make_composite(std::unique_ptr<Group> group, uint32_t vocabulary_size);

}  // namespace sparkinfer::split
