// A backend's sequence, and the ways back to an earlier length.
#pragma once

#include <deque>
#include <future>
#include <span>
#include <vector>

#include "runtime/checkpoints.h"
#include "runtime/device_model.h"

namespace sparkinfer {

// What calls the backend belongs on the scheduler's thread.
class DeviceSequence {
public:
    DeviceSequence(const DeviceModel& model, size_t most_checkpoints);
    ~DeviceSequence() { model_.table().destroy_sequence(handle_); }
    DeviceSequence(const DeviceSequence&) = delete;
    DeviceSequence& operator=(const DeviceSequence&) = delete;

    [[nodiscard]] si_sequence* handle() const { return handle_; }
    [[nodiscard]] uint32_t length() const { return length_; }
    [[nodiscard]] Checkpoints& checkpoints() { return checkpoints_; }

    // Empty, or at least one value for each of the model's logits.
    void set_bias(std::span<const float> bias);
    void commit(size_t rows);
    // Keeps at most `length` tokens. Recurrent state goes back to a checkpoint, or to the start.
    void go_back(size_t length);
    // Lets go_back return to the present length, which recurrent state otherwise cannot.
    void checkpoint(bool opens_turn);
    // Readies the buffers of that many on other threads, within the budget, since page faults
    // would stall every job for longer than the copy does. Neither of these calls the backend.
    void expect_checkpoints(size_t count);
    void free_checkpoints() noexcept;
    // `exported` has the size of the whole state.
    void export_to(std::span<std::byte> exported);
    void import_from(std::span<const std::byte> exported, size_t length,
                     std::vector<StateCheckpoint> checkpoints);
    // Forgets everything after a failed backend call, which leaves the state unknown.
    void discard() noexcept;

private:
    using Buffer = std::shared_ptr<std::byte[]>;

    const DeviceModel& model_;
    si_sequence* handle_ = nullptr;
    uint32_t length_ = 0;
    Checkpoints checkpoints_;
    std::deque<std::future<Buffer>> spares_;
};

}  // namespace sparkinfer
