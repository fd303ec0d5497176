#include "platform/thread_pool.h"

#include <algorithm>
#include <chrono>

namespace sparkinfer {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;

// Longer than a task, so that a core is given away only when some thread has lost its own.
constexpr microseconds kSpinTime{30};
// Longer than the gap between two passes of a reply.
constexpr microseconds kAwakeTime{500};

void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

// False if the condition still does not hold after kAwakeTime.
template <class Condition>
bool spin_until(const Condition& holds) {
    if (holds()) return true;
    const Clock::time_point start = Clock::now();
    for (;;) {
        for (int i = 0; i < 32; ++i) {
            if (holds()) return true;
            relax();
        }
        const Clock::duration waited = Clock::now() - start;
        if (waited > kAwakeTime) return false;
        if (waited > kSpinTime) std::this_thread::yield();
    }
}

}  // namespace

ThreadPool::ThreadPool(uint32_t workers)
    : runs_(std::max(workers, 1U)), threads_([this] {
          stopping_ = true;
          ++generation_;
          generation_.notify_all();
      }) {
    for (uint32_t worker = 1; worker < workers; ++worker)
        threads_.start([this, worker] { serve(worker); });
}

void ThreadPool::dispatch(uint32_t tasks, Job job) {
    if (tasks <= 1 || workers() == 1) {
        for (uint32_t task = 0; task < tasks; ++task) job.call(job.closure, task, 0);
        return;
    }
    job_ = job;
    unfinished_.store(tasks, std::memory_order_relaxed);
    const auto boundary = [&](uint64_t worker) {
        return static_cast<uint32_t>((worker * tasks + workers() - 1) / workers());
    };
    for (uint32_t worker = 0; worker < workers(); ++worker) {
        runs_[worker].range.store({boundary(worker), boundary(worker + 1)},
                                  std::memory_order_release);
    }
    ++generation_;
    generation_.notify_all();
    work(0);
    if (spin_until([this] { return unfinished_ == 0; })) return;
    for (uint32_t left = unfinished_; left != 0; left = unfinished_) unfinished_.wait(left);
}

void ThreadPool::work(uint32_t worker) {
    for (uint32_t distance = 0; distance < workers(); ++distance) {
        std::atomic<Range>& run = runs_[(worker + distance) % workers()].range;
        const bool own = distance == 0;
        uint32_t finished = 0;
        for (Range range = run.load(); range.begin < range.end; range = run.load()) {
            const Range rest =
                own ? Range{range.begin + 1, range.end} : Range{range.begin, range.end - 1};
            if (!run.compare_exchange_weak(range, rest)) continue;
            job_.call(job_.closure, own ? range.begin : rest.end, worker);
            ++finished;
        }
        if (finished != 0 && unfinished_.fetch_sub(finished) == finished) unfinished_.notify_one();
    }
}

void ThreadPool::serve(uint32_t worker) {
    for (uint32_t seen = 0;;) {
        if (!spin_until([&] { return generation_ != seen; })) generation_.wait(seen);
        seen = generation_;
        if (stopping_) return;
        work(worker);
    }
}

}  // namespace sparkinfer
