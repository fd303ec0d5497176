#include "runtime/drafting/tap_drafter.h"

#include <algorithm>

namespace sparkinfer {
namespace {

exec::Place from_row(exec::Place place, size_t row) {
    place.row += static_cast<uint32_t>(row);
    return place;
}

}  // namespace

TapDrafter::TapDrafter(SequenceHome& home, const DrafterDescription& description,
                       const TapWiring& wiring)
    : CompanionDrafter(home, description.most_drafts()),
      description_(description),
      wiring_(wiring),
      lead_(description.kind == DrafterKind::kMtp ? 1 : 0) {}

exec::Place TapDrafter::stash(uint32_t position) {
    return {state().handle(), nullptr, 0, 0, position % kStashRows};
}

void TapDrafter::copy(const exec::Place& from, const exec::Place& to, size_t rows) {
    if (rows == 0) return;
    // The stash takes its memory at the first copy.
    reclaimer().make_room_for([&] { model().copy_rows(from, to, static_cast<uint32_t>(rows)); });
}

void TapDrafter::resume_at(uint32_t length) {
    if (!followed_ || length < end() || length > *followed_) {
        if (length >= origin()) state().go_back(length - origin());
        if (end() != length || length < origin()) restart_at(length);
        // The tap before this position is gone, so it is fed zeros, as the first one is.
        copy({}, stash(length), lead_);
    }
    followed_ = length;
}

void TapDrafter::read_stash(std::span<const int32_t> tokens) {
    if (end() == tokens.size()) return;
    copy(stash(end()), wiring_.inputs[kFirstContextPlan], tokens.size() - end());
    append(kFirstContextPlan, tokens.subspan(end()));
}

void TapDrafter::follow_wide(std::span<const int32_t> tokens, uint32_t first_row) {
    const uint32_t first = followed_.value(), plan = kFirstContextPlan + kWidePlan;
    const auto length = static_cast<uint32_t>(tokens.size());
    const exec::Place taps = from_row(wiring_.target_taps[kWidePlan], first_row);
    read_stash(tokens.first(first));
    copy(stash(first), wiring_.inputs[plan], lead_);
    copy(taps, from_row(wiring_.inputs[plan], lead_), length - first - lead_);
    copy(from_row(taps, length - first - lead_), stash(length), lead_);
    append(plan, tokens.subspan(first));
}

void TapDrafter::follow(std::span<const int32_t> tokens, PassRows rows) {
    if (rows.plan == kWidePlan) {
        follow_wide(tokens, rows.first);
    } else {
        const uint32_t first = followed_.value();
        copy(from_row(wiring_.target_taps[kNarrowPlan], rows.first), stash(first + lead_),
             tokens.size() - first);
        if (tokens.size() - end() >= SI_RUN_ROWS) read_stash(tokens.first(end() + SI_RUN_ROWS));
    }
    followed_ = static_cast<uint32_t>(tokens.size());
}

void TapDrafter::checkpoint(std::span<const int32_t> tokens, bool opens_turn) {
    if (!model().needs_checkpoints()) return;
    read_stash(tokens);
    if (state().length() != 0) state().checkpoint(opens_turn);
}

// The first step also reads the rows that wait. Later ones are fed the step before, not the
// target's own state, so their entries go whether or not the drafts are accepted.
void TapDrafter::draft_steps(std::span<const int32_t> tokens, uint32_t first_register,
                             std::span<const int32_t> drafts) {
    size_t rows = tokens.size() - end();
    copy(stash(end()), wiring_.inputs[kDraftPlan], rows);
    append(kDraftPlan, tokens.last(rows), 1, first_register);
    const uint32_t kept = state().length();
    for (uint32_t i = 1; i < drafts.size(); ++i, rows = 1) {
        copy(from_row(wiring_.own_tap, rows - 1), wiring_.inputs[kDraftPlan], 1);
        append(kDraftPlan, drafts.subspan(i - 1, 1), 1, first_register + i);
    }
    state().go_back(kept);
}

void TapDrafter::draft_block(std::span<const int32_t> tokens, uint32_t first_register,
                             uint32_t count) {
    read_stash(tokens.first(tokens.size() - 1));
    std::array<int32_t, SI_RUN_ROWS> block{};
    block.fill(description_.mask_token);
    block[0] = tokens.back();
    const uint32_t rows = description_.block_rows(count);
    run(kDraftPlan, std::span(block).first(rows), rows, first_register);
    state().commit(0);
}

size_t TapDrafter::draft(std::span<const int32_t> tokens, uint32_t first_register,
                         std::span<int32_t> drafts) {
    name_registers(first_register, drafts);
    if (description_.kind == DrafterKind::kMtp) {
        draft_steps(tokens, first_register, drafts);
    } else {
        draft_block(tokens, first_register, static_cast<uint32_t>(drafts.size()));
    }
    return drafts.size();
}

void TapDrafter::share(Drafter& source, std::span<const int32_t> tokens) {
    static_cast<TapDrafter&>(source).read_stash(tokens);
    CompanionDrafter::share(source, tokens);
}

void TapDrafter::discard() noexcept {
    CompanionDrafter::discard();
    followed_.reset();
}

}  // namespace sparkinfer
