// Parallel loops for loading work, whose steps may block or throw.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>

#include "platform/threads.h"

namespace sparkinfer {

// Threads that run one loop after another, while their owner is free to do something else.
class LoopCrew {
public:
    // The owner counts as one of the threads. Destroying the crew drops the steps that have not
    // begun.
    explicit LoopCrew(uint32_t threads);

    // Has body(index) called for each index below `count`. The loop before must be finished.
    void start(size_t count, std::function<void(size_t)> body);
    // Joins in until the loop has ended. An exception stops it, and is rethrown here. If several
    // steps throw, the lowest index wins, so that a bad file gives the same error every time.
    void finish();

private:
    void serve();
    void work(std::unique_lock<std::mutex>& lock);

    std::mutex mutex_;
    std::condition_variable has_work_, is_idle_;
    std::function<void(size_t)> body_;
    size_t next_ = 0, count_ = 0, running_ = 0;
    std::exception_ptr failure_;
    size_t failed_index_ = 0;
    bool stopping_ = false;
    ThreadGroup helpers_;
};

// One loop, on a crew of its own.
void parallel_for(uint32_t threads, size_t count, const std::function<void(size_t)>& body);

}  // namespace sparkinfer
