// A sequence on one device: its pages, its recurrent state, and the rows that it has staged.
//
// A pass appends to the caches beyond the length, so keeping its rows only moves the length.
// Recurrent state cannot be cut, so a pass leaves it alone: it either writes a second copy, which a
// commit makes current, or only logs its rows for the next pass to apply (see si_traits). Sequences
// may share pages and recurrent state, and `reserve` copies whichever of them a pass is about to
// write.
#pragma once

#include "exec/model.h"
#include "exec/state_store.h"

namespace sparkinfer::exec {

class PassQueue;

class PagedSequence final : public Sequence {
public:
    PagedSequence(const Model& model, StateStore& store, PassQueue& passes);
    ~PagedSequence() override;

    void set_bias(std::span<const float> bias) override;
    void reserve(uint32_t rows) override { reserve(rows, rows > SI_RUN_ROWS); }
    void rest() override;
    void export_state(StateParts parts, std::span<std::byte> image) override;

    // For the pass queue.
    [[nodiscard]] bool belongs_to(const PassQueue& passes) const { return &passes == &passes_; }
    void reserve(uint32_t rows, bool is_wide);
    // The rows must have been reserved.
    si_run stage(uint32_t first_row, uint32_t rows, bool is_wide) noexcept;
    [[nodiscard]] si_address bias() const { return is_biased_ ? *bias_ : 0; }
    [[nodiscard]] bool has_sampled() const { return has_sampled_; }
    void note_launched() noexcept { is_launched_ = true; }
    void note_sampling() noexcept { has_sampled_ = true; }

    [[nodiscard]] const Stash& stash_shape() const { return store_.stash; }
    [[nodiscard]] si_address stash();

private:
    void keep_staged(uint32_t rows) override;
    void cut_to(uint32_t length) override;
    void take_state_of(Sequence& source) override;
    void take_image(StateParts parts, uint32_t length, std::span<const std::byte> image) override;

    void require_nothing_staged() const;
    [[nodiscard]] bool defers_state() const { return store_.queue.traits().defers_state != 0; }
    [[nodiscard]] si_run next_rows(uint32_t first_row, uint32_t rows) const;
    [[nodiscard]] si_address first_token() const;
    // Brings deferred recurrent state up to the length.
    void apply_log();
    void grow_index(uint32_t tokens, uint32_t kept_tokens);
    void own_page(uint32_t group, uint32_t index);
    void own_state();
    void drop_pages_from(uint32_t length) noexcept;
    void drop_old_pages() noexcept;
    void send_table();

    StateStore& store_;
    PassQueue& passes_;
    uint32_t capacity_;
    // By group and page. Those that a window has left behind are null.
    std::vector<std::vector<Block>> pages_;
    uint32_t first_unsent_page_ = 0;  // the device's table is right before it
    IndexLayout index_layout_;
    Block index_, bias_, stash_;
    Block state_, next_state_, log_;  // a null state is all zeros
    uint32_t staged_rows_ = 0, logged_rows_ = 0;
    bool is_staged_wide_ = false, is_launched_ = false, is_biased_ = false, has_sampled_ = false;
};

}  // namespace sparkinfer::exec
