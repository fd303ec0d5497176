#pragma once

#include <csignal>

namespace cli {

// While one lives, Ctrl-C sets a flag and breaks off a blocking read, instead of ending the
// program. Another signal may be given, and sets the same flag.
class InterruptCatcher {
public:
    explicit InterruptCatcher(int signal = SIGINT);
    ~InterruptCatcher();
    InterruptCatcher(const InterruptCatcher&) = delete;
    InterruptCatcher& operator=(const InterruptCatcher&) = delete;

    // Whether Ctrl-C was pressed since the last call.
    bool take();

private:
    int signal_;
    struct sigaction previous_ {};
};

}  // namespace cli
