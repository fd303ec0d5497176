// A sequence of a model, with the ways back to an earlier length and the ways to find it memory.
#pragma once

#include <span>
#include <vector>

#include "runtime/checkpoint_memory.h"
#include "runtime/passes.h"
#include "runtime/reclaimer.h"

namespace sparkinfer {

class DeviceSequence;

// What the sequences of one model share. It outlives them.
struct SequenceHome {
    SequenceHome(exec::Model& of_model, const Reclaimer& shared_reclaimer,
                 std::shared_ptr<exec::Budget> host_budget, size_t most_checkpoints_each)
        : model(of_model),
          reclaimer(shared_reclaimer),
          checkpoints(std::move(host_budget), model.image_bytes(exec::kCheckpointState, 0)),
          most_checkpoints(model.needs_checkpoints() ? most_checkpoints_each : 0) {}

    // Finishes the checkpoint that has begun, if any, and frees the snapshot's memory. False if
    // there was no snapshot.
    bool give_up_snapshot() noexcept;

    exec::Model& model;
    const Reclaimer& reclaimer;
    CheckpointMemory checkpoints;
    size_t most_checkpoints;  // of one sequence
    // It shares the state of a checkpoint that has begun. Otherwise it is empty, and is kept
    // because a device is slow to allocate and to free.
    std::unique_ptr<exec::Sequence> snapshot;
    DeviceSequence* snapshot_owner = nullptr;
};

// Fewer tokens are cheaper to process again than a checkpoint and a further pass.
constexpr size_t kLeastCheckpointGain = 64;

// Used by the scheduler's thread alone.
class DeviceSequence {
public:
    explicit DeviceSequence(SequenceHome& home);
    ~DeviceSequence() { home_.checkpoints.forget(checkpoints_); }
    DeviceSequence(const DeviceSequence&) = delete;
    DeviceSequence& operator=(const DeviceSequence&) = delete;

    [[nodiscard]] exec::Sequence* handle() const { return sequence_.get(); }
    [[nodiscard]] uint32_t length() const { return sequence_->length(); }
    [[nodiscard]] Checkpoints& checkpoints() { return checkpoints_; }

    // Empty, or at least one value for each of the model's logits.
    void set_bias(std::span<const float> bias);
    // Takes the memory for a pass of so many rows. A refusal leaves the state as it was.
    void reserve(size_t rows);
    void commit(size_t rows) { sequence_->commit(static_cast<uint32_t>(rows)); }
    void rest();
    // Keeps at most `length` tokens. Recurrent state goes back to a checkpoint, or to the start.
    void go_back(size_t length);
    // Lets go_back return to the present length, which recurrent state otherwise cannot.
    void checkpoint(bool opens_turn) { export_checkpoint(*sequence_, opens_turn); }
    // The same in two steps, so that passes need not wait while the state is copied to the host.
    // Until the second, the sequence may only grow or be discarded. If that step fails, the
    // checkpoint is missing and the log says so.
    void begin_checkpoint(bool opens_turn);
    void finish_checkpoint() noexcept;
    void expect_checkpoints(size_t count);
    // Takes on the other's state and checkpoints, without copying them.
    void share(DeviceSequence& source);
    void import_from(std::span<const std::byte> image, size_t length,
                     std::vector<StateCheckpoint> checkpoints);
    // Forgets everything, even after a failed call that has left the state unknown.
    void discard() noexcept;

private:
    void export_checkpoint(exec::Sequence& source, bool opens_turn);
    void empty_snapshot() noexcept;

    SequenceHome& home_;
    std::unique_ptr<exec::Sequence> sequence_;
    Checkpoints checkpoints_;
    bool snapshot_opens_turn_ = false;
    // Passes of this plan have their memory up to this length. Asking several ranks takes time.
    uint32_t reserved_plan_ = 0, reserved_length_ = 0;
};

}  // namespace sparkinfer
