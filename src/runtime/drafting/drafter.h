// What guesses a sequence's next tokens. A wrong guess costs time, and changes nothing else.
#pragma once

#include <array>
#include <span>

#include "runtime/job.h"
#include "runtime/passes.h"

namespace sparkinfer {

// The drafts that could be had.
struct Outlook {
    uint32_t count = 0;
    // The chance that each draft is accepted, given that those before it are.
    std::array<float, kMostDrafts> chances = {};
    bool needs_trials = false;  // the chances are learnt from rounds alone
};

// A sequence's rows in a pass of the target.
struct PassRows {
    uint32_t plan = 0, first = 0;
};

// One for each sequence, on the scheduler's thread. This base never drafts. `tokens` are all that
// the sequence holds.
class Drafter {
public:
    Drafter() = default;
    virtual ~Drafter() = default;
    Drafter(const Drafter&) = delete;
    Drafter& operator=(const Drafter&) = delete;

    // The sequence has gone back to `length` tokens, or has got that many without any pass.
    virtual void resume_at(uint32_t /*length*/) {}
    // The job starts from `length` tokens.
    virtual void begin_job(const Job& /*job*/, uint32_t /*length*/) {}
    // The target's latest pass has added to the tokens.
    virtual void follow(std::span<const int32_t> /*tokens*/, PassRows /*rows*/) {}
    virtual void checkpoint(std::span<const int32_t> /*tokens*/, bool /*opens_turn*/) {}

    // Here the tokens end with the anchor, which is the token sampled last, unless a queued pass is
    // still sampling it.
    virtual Outlook outlook(std::span<const int32_t> /*tokens*/) { return {}; }
    // Writes the first drafts and returns their count. The tokens end with the anchor. A draft may
    // name a register, of which the drafter has one more than drafts from `first_register` on.
    virtual size_t draft(std::span<const int32_t> /*tokens*/, uint32_t /*first_register*/,
                         std::span<int32_t> /*drafts*/) {
        return 0;
    }
    // The verdict on each draft of a round in turn, up to the first wrong one.
    virtual void note_verdict(uint32_t /*index*/, bool /*accepted*/) {}

    // Takes on the state of another drafter of its kind, whose sequence holds these tokens.
    virtual void share(Drafter& /*source*/, std::span<const int32_t> /*tokens*/) {}
    // Gives back the memory that only passes need.
    virtual void rest() {}
    virtual void discard() noexcept {}
};

}  // namespace sparkinfer
