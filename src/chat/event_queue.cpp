#include "chat/event_queue.h"

#include <utility>

#include "platform/error.h"

namespace sparkinfer {

void EventQueue::require_idle() const {
    const std::lock_guard lock(mutex_);
    if (state_ != State::kIdle) {
        fail(SI_BUSY, "the chat has a reply in progress: read it to its end first");
    }
}

void EventQueue::open(const ReplyCounts& counts) {
    require_idle();
    const std::lock_guard lock(mutex_);
    state_ = State::kOpen;
    cancelled_ = false;
    counts_ = counts;
}

bool EventQueue::has_room() const {
    const std::lock_guard lock(mutex_);
    return events_.size() < kCapacity;
}

void EventQueue::push(std::vector<Event> events, const ReplyCounts& counts) {
    {
        const std::lock_guard lock(mutex_);
        counts_ = counts;
        if (cancelled_ || events.empty()) return;
        if (events.front().kind == EventKind::kPromptProgress && !events_.empty() &&
            events_.back().kind == EventKind::kPromptProgress) {
            events_.pop_back();
        }
        for (Event& event : events) {
            event.counts = counts;
            events_.push_back(std::move(event));
        }
    }
    announce();
}

void EventQueue::close(EndReason reason, bool cut_short, std::exception_ptr failure) noexcept {
    {
        const std::lock_guard lock(mutex_);
        state_ = State::kClosed;
        end_reason_ = reason;
        cut_short_ = cut_short;
        failure_ = std::move(failure);
    }
    announce();
}

Event EventQueue::next(std::optional<std::chrono::milliseconds> timeout) {
    std::unique_lock lock(mutex_);
    if (state_ == State::kIdle) fail(SI_INVALID_ARGUMENT, "the chat has no reply in progress");
    const auto readable = [&] { return is_readable(); };
    if (!timeout) {
        signal_.wait(lock, readable);
    } else if (!signal_.wait_for(lock, *timeout, readable)) {
        return {.kind = EventKind::kNone, .counts = counts_};
    }

    if (!events_.empty()) {
        Event event = std::move(events_.front());
        events_.pop_front();
        if (events_.size() == kCapacity - 1) on_room_();
        return event;
    }
    state_ = State::kIdle;
    const std::exception_ptr failure = std::exchange(failure_, nullptr);
    if (failure && !cancelled_) std::rethrow_exception(failure);
    return {.kind = EventKind::kEnd,
            .counts = counts_,
            .end_reason = cancelled_ ? EndReason::kCancelled : end_reason_,
            .cut_short = cut_short_};
}

void EventQueue::cancel(PartialReply partial) {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(cancelled_, true)) partial_reply_ = partial;
    events_.clear();
}

PartialReply EventQueue::partial_reply() const {
    const std::lock_guard lock(mutex_);
    return partial_reply_;
}

bool EventQueue::is_cancelled() const {
    const std::lock_guard lock(mutex_);
    return cancelled_;
}

void EventQueue::wait_until_closed() {
    std::unique_lock lock(mutex_);
    signal_.wait(lock, [&] { return state_ != State::kOpen; });
}

void EventQueue::set_wake(std::function<void()> wake) {
    const std::lock_guard wake_lock(wake_mutex_);
    wake_ = std::move(wake);
    std::unique_lock lock(mutex_);
    const bool missed_events = is_readable();
    lock.unlock();
    if (wake_ && missed_events) wake_();
}

void EventQueue::announce() noexcept {
    signal_.notify_all();
    const std::lock_guard lock(wake_mutex_);
    if (wake_) wake_();
}

}  // namespace sparkinfer
