// A sequence's caches and recurrent state, and their exported form.
//
// A pass appends to the caches beyond the length, and reads one copy of the recurrent state to
// write the other. Keeping its rows moves the length and swaps the copies.
#pragma once

#include "vulkan/queue.h"
#include "vulkan/state_layout.h"

namespace sparkinfer::vulkan {

class Sequence {
public:
    Sequence(Queue& queue, const StateLayout& layout);
    Sequence(const Sequence&) = delete;
    Sequence& operator=(const Sequence&) = delete;
    ~Sequence() { queue_.drain(); }

    [[nodiscard]] Address tokens() const { return arena_.places()[StateLayout::kTokens]; }
    [[nodiscard]] Address stash() const { return arena_.places()[StateLayout::kStash]; }
    [[nodiscard]] Address bias() const;
    void set_bias(const float* bias);

    void require_room(uint32_t position, uint32_t rows) const;
    // Its next `rows` rows, from row `first` of a pass.
    [[nodiscard]] Run next_rows(uint32_t first, uint32_t rows) const;
    void stage(uint32_t rows, bool is_wide);
    // Checks a commit, and says whether the staged state has run past the rows that it keeps.
    [[nodiscard]] bool overshoots(uint32_t rows) const;
    void commit(uint32_t rows);

    void rewind(uint32_t length);
    void export_state(uint32_t parts, std::byte* data) const;
    void import_state(uint32_t parts, uint32_t length, const std::byte* data);

private:
    // An address of 0 is padding.
    struct Piece {
        Address address;
        uint64_t bytes;
    };

    [[nodiscard]] Address part(uint32_t index) const;
    [[nodiscard]] std::vector<Piece> recurrent_pieces() const;
    [[nodiscard]] std::vector<Piece> exported_pieces(uint32_t parts, uint32_t length) const;
    void require_nothing_staged() const;

    Queue& queue_;
    const StateLayout& layout_;
    Arena arena_;
    uint32_t length_ = 0, staged_rows_ = 0;
    uint32_t copy_ = 0, history_ = 0;  // as in Run
    bool staged_wide_ = false, is_biased_ = false;
};

}  // namespace sparkinfer::vulkan
