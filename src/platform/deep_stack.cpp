#include "platform/deep_stack.h"

#include <pthread.h>

#include <cstdint>
#include <exception>
#include <system_error>

#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr size_t kNeededBytes = size_t{2} << 20;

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

struct Errand {
    const std::function<void()>& body;
    std::exception_ptr failure;
};

void* run_errand(void* argument) {
    Errand& errand = *static_cast<Errand*>(argument);
    try {
        errand.body();
    } catch (...) {
        errand.failure = std::current_exception();
    }
    return nullptr;
}

}  // namespace

void with_deep_stack(const std::function<void()>& body) {
    if (has_room()) return body();
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 2 * kNeededBytes);
    Errand errand{body, nullptr};
    pthread_t thread{};
    const int refusal = pthread_create(&thread, &attributes, run_errand, &errand);
    pthread_attr_destroy(&attributes);
    if (refusal != 0) {
        fail(SI_OUT_OF_MEMORY, "cannot start a thread: ", std::generic_category().message(refusal));
    }
    pthread_join(thread, nullptr);
    if (errand.failure) std::rethrow_exception(errand.failure);
}

}  // namespace sparkinfer
