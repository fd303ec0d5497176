// The tokens that a context or chat holds on the device, and the ways back to an earlier length.
#pragma once

#include <deque>
#include <future>
#include <span>
#include <vector>

#include "runtime/device_model.h"
#include "runtime/warm_state.h"

namespace sparkinfer {

// What calls the backend belongs on the scheduler's thread.
class Sequence {
public:
    Sequence(const DeviceModel& model, size_t most_checkpoints);
    ~Sequence() { model_.table().destroy_sequence(handle_); }
    Sequence(const Sequence&) = delete;
    Sequence& operator=(const Sequence&) = delete;

    [[nodiscard]] si_sequence* handle() const { return handle_; }
    [[nodiscard]] uint32_t length() const { return static_cast<uint32_t>(tokens_.size()); }

    // Keeps the staged rows that have these tokens. None aborts the pass.
    void commit(std::span<const int32_t> tokens);
    void clear();
    // Keeps as much of `prompt` as it can, short of the last token, whose logits are needed.
    void keep_prefix_of(std::span<const int32_t> prompt);
    // Lets keep_prefix_of return to the present length, which recurrent state otherwise cannot.
    void checkpoint(bool opens_turn);
    // Readies the buffers of that many on other threads, within the budget, since page faults
    // would stall every job for longer than the copy does. Neither of these calls the backend.
    void expect_checkpoints(size_t count);
    void free_checkpoints() noexcept;
    // `state.exported` must have its size already.
    void export_to(WarmState& state, WhichCheckpoints which);
    // Replaces everything, taking the tokens and checkpoints. A failure leaves the sequence empty.
    void import_from(WarmState& state);
    // Forgets everything after a failed backend call, which leaves the state unknown.
    void discard() noexcept;

private:
    using Buffer = std::shared_ptr<std::byte[]>;

    void rewind(uint32_t length);

    const DeviceModel& model_;
    si_sequence* handle_ = nullptr;
    std::vector<int32_t> tokens_;
    Checkpoints checkpoints_;  // each of a prefix of tokens_
    std::deque<std::future<Buffer>> spares_;
};

}  // namespace sparkinfer
