#include "platform/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <vector>

#include "platform/error.h"
#include "platform/threads.h"

namespace sparkinfer {

void parallel_for(uint32_t threads, size_t count, const std::function<void(size_t)>& body) {
    std::atomic<size_t> next = 0;
    std::atomic<bool> failed = false;
    std::exception_ptr failure;
    const auto work = [&] {
        try {
            for (size_t index = next++; index < count && !failed; index = next++) body(index);
        } catch (...) {
            if (!failed.exchange(true)) failure = std::current_exception();
        }
    };
    {
        std::vector<std::jthread> helpers;
        try {
            while (helpers.size() + 1 < std::min<size_t>(threads, count))
                helpers.push_back(start_thread(work));
        } catch (const Error&) {
            // The system has no more threads to give; those that started share the work.
        }
        work();
    }
    if (failure) std::rethrow_exception(failure);
}

}  // namespace sparkinfer
