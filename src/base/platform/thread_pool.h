// Threads for steps that last microseconds.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "platform/threads.h"

namespace sparkinfer {

// Each worker starts on its own run of consecutive tasks, so that it streams through memory, and
// then takes from the end of the others' runs. A step waits for tasks, never for workers: one that
// has lost its core holds up nothing but the task in its hands. Idle workers spin, then sleep.
class ThreadPool {
public:
    explicit ThreadPool(uint32_t workers);  // the caller of run is worker 0

    [[nodiscard]] uint32_t workers() const { return static_cast<uint32_t>(runs_.size()); }

    // Calls body(task, worker) for each task below `tasks`. One caller at a time; no throwing.
    template <class Body>
    void run(uint32_t tasks, const Body& body) {
        dispatch(tasks, {&body, [](const void* closure, uint32_t task, uint32_t worker) noexcept {
                             (*static_cast<const Body*>(closure))(task, worker);
                         }});
    }

private:
    static constexpr size_t kCacheLine = 64;

    struct Job {
        const void* closure;
        void (*call)(const void* closure, uint32_t task, uint32_t worker) noexcept;
    };
    struct alignas(uint64_t) Range {
        uint32_t begin, end;
    };
    struct alignas(kCacheLine) Run {
        std::atomic<Range> range;
    };

    void dispatch(uint32_t tasks, Job job);
    void work(uint32_t worker);
    void serve(uint32_t worker);

    std::vector<Run> runs_;
    Job job_{};  // read only by a worker that holds one of its tasks
    std::atomic<bool> stopping_ = false;
    alignas(kCacheLine) std::atomic<uint32_t> generation_ = 0;
    alignas(kCacheLine) std::atomic<uint32_t> unfinished_ = 0;
    ThreadGroup threads_;
};

}  // namespace sparkinfer
