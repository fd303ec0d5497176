// The tokens that a context or chat holds on the device, and the ways back to an earlier length.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "runtime/device_model.h"

namespace sparkinfer {

// Everything but `length` calls the backend, and so belongs on the scheduler's thread.
class Sequence {
public:
    explicit Sequence(const DeviceModel& model);
    ~Sequence() { model_.table().destroy_sequence(handle_); }
    Sequence(const Sequence&) = delete;
    Sequence& operator=(const Sequence&) = delete;

    // Its tokens and checkpoints at this length.
    static uint64_t most_host_bytes(const DeviceModel& model, uint32_t length);

    [[nodiscard]] si_sequence* handle() const { return handle_; }
    [[nodiscard]] uint32_t length() const { return static_cast<uint32_t>(tokens_.size()); }

    // Keeps the staged rows that have these tokens. None aborts the pass.
    void commit(std::span<const int32_t> tokens);
    void clear();
    // Keeps as much of `prompt` as it can, short of the last token, whose logits are needed.
    void keep_prefix_of(std::span<const int32_t> prompt);
    // Lets keep_prefix_of return to the present length, which recurrent state otherwise cannot.
    void checkpoint();
    // Forgets everything after a failed backend call, which leaves the state unknown.
    void discard() noexcept;

private:
    struct Checkpoint {
        uint32_t length = 0;
        std::unique_ptr<std::byte[]> state;
    };

    void rewind(uint32_t length);

    const DeviceModel& model_;
    si_sequence* handle_ = nullptr;
    std::vector<int32_t> tokens_;
    std::vector<Checkpoint> checkpoints_;  // by ascending length, each of a prefix of tokens_
};

}  // namespace sparkinfer
