// Finds a position's key and value in a sequence's pages, which have the form SI_STATE_BY_HEAD.
#pragma once

#include "common/backend_table.h"
#include "common/state_spec.h"

namespace sparkinfer::cpu {

struct Cache {
    Cache(const StateSpec& spec, const si_op& op)
        : part(spec.part_of(op)),
          type(part.is_q8 ? SI_TYPE_Q8_0 : SI_TYPE_F16),
          groups(spec.groups.size()),
          row_bytes(part.vector_bytes(spec.form)) {}

    [[nodiscard]] size_t token_bytes() const { return part.token_bytes(SI_STATE_BY_HEAD); }
    // The first position that the last of `length` tokens sees.
    [[nodiscard]] uint32_t oldest(uint32_t length) const {
        return length - part.seen_tokens(length);
    }
    [[nodiscard]] std::byte* keys(const si_run& run, size_t head, size_t position) const {
        const si_address page =
            pointer_to<si_address>(run.pages)[position / SI_PAGE_TOKENS * groups + part.group];
        return pointer_to<std::byte>(page + part.offset) +
               (head * part.planes() * SI_PAGE_TOKENS + position % SI_PAGE_TOKENS) * row_bytes;
    }
    [[nodiscard]] std::byte* values(const si_run& run, size_t head, size_t position) const {
        return keys(run, head, position) + size_t{part.planes() - 1} * SI_PAGE_TOKENS * row_bytes;
    }

    PlacedPart part;
    si_type type;
    size_t groups, row_bytes;
};

}  // namespace sparkinfer::cpu
