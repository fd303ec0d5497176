// The one thread that uses a model. Other threads hand it jobs, which its batcher works through,
// and short tasks, which it does between two steps. It sleeps while no job can go on. Every member
// function is thread-safe.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>

#include "platform/threads.h"
#include "runtime/batcher.h"

namespace sparkinfer {

// Every job must have finished before it is destroyed.
class Scheduler {
public:
    // `round_width` is a job's rows in a speculative round: 0 adapts, and 1 never drafts.
    Scheduler(exec::Model& model, PrefixCache& prefixes, uint32_t round_width);

    // What the job points to must last until its observer's on_finish. One job per sequence.
    void submit(const Job& job);
    // Has the scheduler ask its jobs again whether they are cancelled or have room.
    void poke();
    // Runs `task` on the scheduler's thread with no pass queued, though a job's wide pass may be
    // paused. Waits, and rethrows its exception.
    void call(const std::function<void()>& task);
    // The same, but finishes a paused pass first, for a task that runs a wide pass of its own.
    void call_with_wide_plan(const std::function<void()>& task);
    // Replaces the steady clock that shares out the device and times the rounds.
    void set_clock(Batcher::Clock clock);

private:
    template <class Change>
    void poke_after(const Change& change);
    void serve() noexcept;
    void run_task(const std::function<void()>& task) noexcept;

    exec::Model& model_;
    PrefixCache& prefixes_;
    Batcher batcher_;
    std::mutex caller_mutex_;  // lets one caller at a time use task_

    std::mutex mutex_;
    std::condition_variable poked_signal_, task_done_signal_;
    Batcher::Jobs arrivals_;
    const std::function<void()>* task_ = nullptr;
    std::exception_ptr task_failure_;
    bool poked_ = false;
    bool stopping_ = false;

    ThreadGroup thread_;
};

}  // namespace sparkinfer
