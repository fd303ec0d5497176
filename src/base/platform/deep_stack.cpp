#include "platform/deep_stack.h"

#include <pthread.h>

#include <cstdint>

#include "platform/threads.h"

namespace sparkinfer {
namespace {

constexpr size_t kNeededBytes = kOwnStackBytes / 2;

struct Stack {
    uintptr_t lowest = 0;
    size_t bytes = 0;
};

Stack stack_of_this_thread() {
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
    void* lowest = nullptr;
    size_t bytes = 0;
    pthread_attr_getstack(&attributes, &lowest, &bytes);
    pthread_attr_destroy(&attributes);
    return {reinterpret_cast<uintptr_t>(lowest), bytes};
}

// A coroutine's stack lies outside its thread's, and may be of any size.
bool has_room() {
    // For the first thread, finding it means reading the process's whole list of mappings.
    thread_local const Stack stack = stack_of_this_thread();
    const uintptr_t left = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - stack.lowest;
    return left >= kNeededBytes && left <= stack.bytes;
}

}  // namespace

void with_deep_stack(const std::function<void()>& body) {
    if (has_room()) return body();
    on_own_thread(body);
}

}  // namespace sparkinfer
