// The tokens that a context or chat holds on the device, with the drafter that follows them.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/device_sequence.h"
#include "runtime/drafting/drafter.h"
#include "runtime/warm_state.h"

namespace sparkinfer {

// Used by the scheduler's thread, though its owner may ask its length while it has no job.
class Sequence {
public:
    Sequence(SequenceHome& home, std::unique_ptr<Drafter> drafter);

    [[nodiscard]] exec::Sequence* handle() const { return state_.handle(); }
    [[nodiscard]] uint32_t length() const { return static_cast<uint32_t>(tokens_.size()); }
    [[nodiscard]] Drafter& drafter() { return *drafter_; }

    // The sequence must already hold just the tokens that the job keeps.
    void begin_job(const Job& job);
    void reserve(size_t rows) { state_.reserve(rows); }
    // Gives back the memory that only passes need.
    void rest();
    // Keeps the staged rows that have these tokens. None aborts the pass, which must be the
    // model's latest.
    void commit(std::span<const int32_t> tokens, PassRows rows);
    void clear();
    // Keeps as much of `prompt` as it can, short of the last token, whose logits are needed.
    void keep_prefix_of(std::span<const int32_t> prompt);
    // Lets keep_prefix_of return to the present length, which recurrent state otherwise cannot.
    // If the checkpoint `may_wait`, its state stays on the device until finish_checkpoint.
    void checkpoint(bool opens_turn, bool may_wait);
    void finish_checkpoint() noexcept { state_.finish_checkpoint(); }
    void expect_checkpoints(size_t count) { state_.expect_checkpoints(count); }
    std::vector<StateCheckpoint> release_checkpoints() noexcept {
        return state_.checkpoints().release();
    }

    // `anchor` is the token that comes next, if the host has seen it.
    Outlook outlook(std::optional<int32_t> anchor);
    size_t draft(int32_t anchor, uint32_t first_register, std::span<int32_t> drafts);

    // `state.image` must have its size already.
    void export_to(WarmState& state);
    // These two replace everything, and a failure leaves the sequence empty.
    void share(Sequence& source);
    void import_from(WarmState& state);
    // Forgets everything, even after a failed call that has left the state unknown.
    void discard() noexcept;
    // Does work that changes the state, and discards everything if it throws.
    template <class Work>
    void or_discard(const Work& work) {
        try {
            work();
        } catch (...) {
            discard();
            throw;
        }
    }

private:
    void go_back(size_t length);
    // A drafter that runs out of memory starts again, and the sequence goes on.
    template <class Work>
    void with_drafter(const Work& work);

    DeviceSequence state_;
    std::vector<int32_t> tokens_;
    std::unique_ptr<Drafter> drafter_;
};

}  // namespace sparkinfer
