#include "runtime/scheduler.h"

#include <utility>

namespace sparkinfer {

template <class Change>
void Scheduler::poke_after(const Change& change) {
    {
        const std::lock_guard lock(mutex_);
        change();
        poked_ = true;
    }
    poked_signal_.notify_one();
}

Scheduler::Scheduler(exec::Model& model, PrefixCache& prefixes, uint32_t round_width)
    : model_(model),
      prefixes_(prefixes),
      batcher_(model, round_width),
      thread_([this] { poke_after([&] { stopping_ = true; }); }) {
    thread_.start([this] { serve(); });
}

void Scheduler::submit(const Job& job) {
    poke_after([&] { arrivals_.emplace_back(job, model_, prefixes_); });
}

void Scheduler::poke() {
    poke_after([] {});
}

void Scheduler::call(const std::function<void()>& task) {
    const std::lock_guard turn(caller_mutex_);
    std::unique_lock lock(mutex_);
    task_ = &task;
    poked_ = true;
    poked_signal_.notify_one();
    task_done_signal_.wait(lock, [&] { return task_ == nullptr; });
    if (task_failure_) std::rethrow_exception(std::exchange(task_failure_, nullptr));
}

void Scheduler::call_with_wide_plan(const std::function<void()>& task) {
    call([&] {
        batcher_.finish_wide_pass();
        task();
    });
}

void Scheduler::set_clock(Batcher::Clock clock) {
    call([&] { batcher_.set_clock(std::move(clock)); });
}

void Scheduler::serve() noexcept {
    for (bool busy = false;; busy = batcher_.step()) {
        std::unique_lock lock(mutex_);
        poked_signal_.wait(lock, [&] { return busy || poked_; });
        poked_ = false;
        if (stopping_) return;
        batcher_.admit(arrivals_);
        const std::function<void()>* task = task_;
        lock.unlock();
        if (task != nullptr) run_task(*task);
    }
}

void Scheduler::run_task(const std::function<void()>& task) noexcept {
    batcher_.collect();
    try {
        task();
    } catch (...) {
        // The caller reads it only after the lock below.
        task_failure_ = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    task_ = nullptr;
    task_done_signal_.notify_one();
}

}  // namespace sparkinfer
