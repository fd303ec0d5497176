// Starts the library's threads. They block asynchronous signals, which belong to the application.
#pragma once

#include <functional>
#include <thread>
#include <vector>

namespace sparkinfer {

// The stack of a thread of on_own_thread.
constexpr size_t kOwnStackBytes = size_t{4} << 20;

// Throws Error(SI_OUT_OF_MEMORY) if the system has no thread to give.
std::jthread start_thread(std::function<void()> body);

// Threads that serve an object, and should be its last member. When it is destroyed, or its
// constructor throws, this calls `tell_to_stop` and waits for them.
class ThreadGroup {
public:
    explicit ThreadGroup(std::function<void()> tell_to_stop)
        : tell_to_stop_(std::move(tell_to_stop)) {}
    ~ThreadGroup() { tell_to_stop_(); }
    ThreadGroup(const ThreadGroup&) = delete;
    ThreadGroup& operator=(const ThreadGroup&) = delete;

    [[nodiscard]] size_t size() const { return threads_.size(); }
    void start(std::function<void()> body) {
        // A thread that could not be listed would be waited for before it is told to stop.
        threads_.reserve(threads_.size() + 1);
        threads_.push_back(start_thread(std::move(body)));
    }

private:
    std::function<void()> tell_to_stop_;
    std::vector<std::jthread> threads_;
};

// Runs `body` on a new thread, waits for it, and rethrows its exception. Any thread that a driver
// starts during `body` blocks the same signals.
void on_own_thread(const std::function<void()>& body);

}  // namespace sparkinfer
