// Starts the library's threads. They block asynchronous signals, which belong to the application.
#pragma once

#include <functional>
#include <thread>

namespace sparkinfer {

// The stack of a thread of on_own_thread.
constexpr size_t kOwnStackBytes = size_t{4} << 20;

// Throws Error(SI_OUT_OF_MEMORY) if the system has no thread to give.
std::jthread start_thread(std::function<void()> body);

// Runs `body` on a new thread, waits for it, and rethrows its exception. Any thread that a driver
// starts during `body` blocks the same signals.
void on_own_thread(const std::function<void()>& body);

}  // namespace sparkinfer
