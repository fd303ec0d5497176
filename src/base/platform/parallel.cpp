#include "platform/parallel.h"

#include <algorithm>
#include <utility>

#include "platform/error.h"

namespace sparkinfer {

LoopCrew::LoopCrew(uint32_t threads)
    : helpers_([this] {
          const std::scoped_lock lock(mutex_);
          stopping_ = true;
          next_ = count_;
          has_work_.notify_all();
      }) {
    try {
        while (helpers_.size() + 1 < threads) helpers_.start([this] { serve(); });
    } catch (const Error&) {
        // The system has no more threads to give; those that started share the work.
    }
}

void LoopCrew::start(size_t count, std::function<void(size_t)> body) {
    {
        const std::scoped_lock lock(mutex_);
        body_ = std::move(body);
        next_ = 0;
        count_ = count;
    }
    for (size_t i = 0; i < std::min(count, helpers_.size()); ++i) has_work_.notify_one();
}

void LoopCrew::finish() {
    std::unique_lock lock(mutex_);
    work(lock);
    is_idle_.wait(lock, [this] { return running_ == 0; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void LoopCrew::serve() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
        has_work_.wait(lock, [this] { return stopping_ || next_ < count_; });
        work(lock);
    }
}

void LoopCrew::work(std::unique_lock<std::mutex>& lock) {
    while (next_ < count_) {
        const size_t index = next_++;
        ++running_;
        lock.unlock();
        try {
            body_(index);
            lock.lock();
        } catch (...) {
            lock.lock();
            if (!failure_ || index < failed_index_) {
                failure_ = std::current_exception();
                failed_index_ = index;
            }
            next_ = count_;
        }
        if (--running_ == 0) is_idle_.notify_one();
    }
}

void parallel_for(uint32_t threads, size_t count, const std::function<void(size_t)>& body) {
    LoopCrew crew(static_cast<uint32_t>(std::min<size_t>(threads, count)));
    crew.start(count, std::cref(body));
    crew.finish();
}

}  // namespace sparkinfer
