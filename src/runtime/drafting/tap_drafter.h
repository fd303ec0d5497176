// Drafts from the target's hidden states: an MTP head a step at a time, or a whole block at once.
#pragma once

#include <optional>

#include "models/drafter.h"
#include "runtime/drafting/companion_drafter.h"

namespace sparkinfer {

// The drafter's plans. The target's taps of a narrow or wide pass feed the one of that width.
constexpr uint32_t kDraftPlan = 0;
constexpr uint32_t kFirstContextPlan = 1;

// Fewer than SI_RUN_ROWS taps wait between passes. A narrow pass adds at most SI_RUN_ROWS, and
// those of an MTP head lie one position further on.
constexpr uint32_t kStashRows = 2 * SI_RUN_ROWS;

// Where hidden states come from and go to, by plan.
struct TapWiring {
    std::array<exec::Place, 2> target_taps{};
    std::array<exec::Place, 3> inputs{};
    exec::Place own_tap{};
};

// Taps wait in the sequence's stash, by the position that they feed, until drafts are wanted or
// they fill a narrow pass. They cannot be made again, so after a gap the drafter starts afresh.
class TapDrafter final : public CompanionDrafter {
public:
    // The description and the wiring must outlive this.
    TapDrafter(SequenceHome& home, const DrafterDescription& description, const TapWiring& wiring);

    void resume_at(uint32_t length) override;
    void follow(std::span<const int32_t> tokens, PassRows rows) override;
    void checkpoint(std::span<const int32_t> tokens, bool opens_turn) override;
    size_t draft(std::span<const int32_t> tokens, uint32_t first_register,
                 std::span<int32_t> drafts) override;
    void share(Drafter& source, std::span<const int32_t> tokens) override;
    void discard() noexcept override;

private:
    [[nodiscard]] exec::Place stash(uint32_t position);
    void copy(const exec::Place& from, const exec::Place& to, size_t rows);
    // Appends the stashed rows up to the end of `tokens`.
    void read_stash(std::span<const int32_t> tokens);
    void follow_wide(std::span<const int32_t> tokens, uint32_t first_row);
    void draft_steps(std::span<const int32_t> tokens, uint32_t first_register,
                     std::span<const int32_t> drafts);
    void draft_block(std::span<const int32_t> tokens, uint32_t first_register, uint32_t count);

    const DrafterDescription& description_;
    const TapWiring& wiring_;
    uint32_t lead_;                     // a tap feeds the position that many after its own
    std::optional<uint32_t> followed_;  // the target's length, if the stash is in step with it
};

}  // namespace sparkinfer
