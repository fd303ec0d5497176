#include "platform/threads.h"

#include <pthread.h>

#include <exception>
#include <system_error>
#include <utility>

#include "platform/error.h"

// This comes last, because its macros have the names of some of our types.
#include <csignal>

namespace sparkinfer {
namespace {

// A new thread inherits its parent's mask, so it has no moment in which it could take a signal.
class SignalsBlocked {
public:
    SignalsBlocked() {
        sigset_t blocked;
        sigfillset(&blocked);
        // A fault must still reach the application's crash handler.
        for (const int fault : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP}) {
            sigdelset(&blocked, fault);
        }
        pthread_sigmask(SIG_BLOCK, &blocked, &previous_);
    }
    SignalsBlocked(const SignalsBlocked&) = delete;
    SignalsBlocked& operator=(const SignalsBlocked&) = delete;
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

private:
    sigset_t previous_{};
};

[[noreturn]] void fail_to_start(std::error_code reason) {
    fail(SI_OUT_OF_MEMORY, "cannot start a thread: ", reason.message());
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

std::jthread start_thread(std::function<void()> body) {
    const SignalsBlocked blocked;
    try {
        return std::jthread(std::move(body));
    } catch (const std::system_error& refusal) {
        fail_to_start(refusal.code());
    }
}

void on_own_thread(const std::function<void()>& body) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kOwnStackBytes);
    Errand errand{body, nullptr};
    pthread_t thread{};
    int refusal = 0;
    {
        const SignalsBlocked blocked;
        refusal = pthread_create(&thread, &attributes, run_errand, &errand);
    }
    pthread_attr_destroy(&attributes);
    if (refusal != 0) fail_to_start({refusal, std::generic_category()});
    pthread_join(thread, nullptr);
    if (errand.failure) std::rethrow_exception(errand.failure);
}

}  // namespace sparkinfer
