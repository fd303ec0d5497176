// The host memory of all of one model's checkpoints.
//
// Every buffer counts against the host's budget. A checkpoint only saves time, so one that the
// budget refuses is not taken, and those that exist are given up when pages need their room.
#pragma once

#include <deque>
#include <functional>
#include <future>
#include <set>

#include "exec/budget.h"
#include "runtime/checkpoints.h"

namespace sparkinfer {

// Used by the scheduler's thread alone, though any thread may drop a buffer.
class CheckpointMemory {
public:
    using Buffer = std::shared_ptr<std::byte[]>;

    CheckpointMemory(std::shared_ptr<exec::Budget> budget, uint64_t bytes)
        : budget_(std::move(budget)), bytes_(bytes) {}

    [[nodiscard]] uint64_t bytes() const { return bytes_; }  // of one checkpoint

    // `tell` is called once, with the reason, for the first checkpoint that cannot be taken.
    void on_first_refusal(std::function<void(const char*)> tell) { tell_ = std::move(tell); }
    void note_refusal(const char* reason) {
        if (tell_) std::exchange(tell_, nullptr)(reason);
    }

    void watch(Checkpoints& checkpoints) { watched_.insert(&checkpoints); }
    void forget(Checkpoints& checkpoints) noexcept { watched_.erase(&checkpoints); }

    // Readies that many buffers on other threads, since page faults would stall every job for
    // longer than the copy does.
    void expect(size_t count);
    // Both give null if the budget refuses. The second counts a buffer that was made elsewhere.
    Buffer take();
    Buffer adopt(Buffer buffer);
    // Keeps a buffer that nobody else holds for the next checkpoint, if none is ready.
    void recycle(Buffer buffer);

    // Gives up a buffer that is not in use, or else a checkpoint of the sequence that has most.
    bool give_up_one(bool even_vital);

private:
    struct Charged;

    std::shared_ptr<Charged> charge(bool is_needed);

    std::shared_ptr<exec::Budget> budget_;
    uint64_t bytes_;
    std::function<void(const char*)> tell_;
    std::deque<std::future<Buffer>> spares_;
    std::set<Checkpoints*> watched_;
};

}  // namespace sparkinfer
