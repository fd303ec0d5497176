#include "interrupt.h"

#include <atomic>

namespace cli {
namespace {

// A signal handler can reach nothing but a global.
std::atomic<bool> interrupted;

}  // namespace

InterruptCatcher::InterruptCatcher(int signal) : signal_(signal) {
    interrupted = false;
    struct sigaction action {};
    action.sa_handler = [](int) { interrupted = true; };
    // A write to a slow terminal must go on. The editor has its own handler, which ends its read.
    action.sa_flags = SA_RESTART;
    sigaction(signal_, &action, &previous_);
}

InterruptCatcher::~InterruptCatcher() {
    sigaction(signal_, &previous_, nullptr);
}

bool InterruptCatcher::take() {
    return interrupted.exchange(false);
}

}  // namespace cli
