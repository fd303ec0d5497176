// Parallel loops on short-lived threads, for loading work.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace sparkinfer {

// Calls body(index) for each index below `count` on up to `threads` threads, the caller's included.
// The first exception stops the loop, and is rethrown once every thread has ended.
void parallel_for(uint32_t threads, size_t count, const std::function<void(size_t)>& body);

}  // namespace sparkinfer
