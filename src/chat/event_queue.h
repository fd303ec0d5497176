// Carries a reply's events from the scheduler's thread to the reader. Thread-safe.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "chat/event.h"

namespace sparkinfer {

enum class PartialReply : uint8_t { kDiscard, kKeep };

class EventQueue {
public:
    static constexpr size_t kCapacity = 256;

    // `on_room` is called when a full queue has room again.
    explicit EventQueue(std::function<void()> on_room) : on_room_(std::move(on_room)) {}

    // Both fail with SI_BUSY until the previous reply's end has been read.
    void require_idle() const;
    void open(const ReplyCounts& counts);
    // The writer pauses by itself while there is no room; push never blocks.
    [[nodiscard]] bool has_room() const;
    // Progress replaces unread progress.
    void push(std::vector<Event> events, const ReplyCounts& counts);
    // A failure is thrown at the reader in place of the end, after the events before it.
    void close(EndReason reason, bool cut_short, std::exception_ptr failure) noexcept;

    // No timeout waits forever.
    Event next(std::optional<std::chrono::milliseconds> timeout);
    // The reply, if there is one, loses its unread events and ends as cancelled once closed. Its
    // first cancellation decides what becomes of the events that were read.
    void cancel(PartialReply partial = PartialReply::kDiscard);
    [[nodiscard]] bool is_cancelled() const;
    [[nodiscard]] PartialReply partial_reply() const;
    void wait_until_closed();
    void set_wake(std::function<void()> wake);

private:
    enum class State : uint8_t { kIdle, kOpen, kClosed };

    [[nodiscard]] bool is_readable() const { return !events_.empty() || state_ == State::kClosed; }
    void announce() noexcept;

    std::function<void()> on_room_;

    mutable std::mutex mutex_;
    std::condition_variable signal_;
    std::deque<Event> events_;
    State state_ = State::kIdle;
    bool cancelled_ = false;
    PartialReply partial_reply_ = PartialReply::kDiscard;
    ReplyCounts counts_;
    EndReason end_reason_ = EndReason::kNone;
    bool cut_short_ = false;
    std::exception_ptr failure_;

    std::mutex wake_mutex_;  // held while wake_ runs
    std::function<void()> wake_;
};

}  // namespace sparkinfer
