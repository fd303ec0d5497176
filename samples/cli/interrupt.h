#pragma once

#include <csignal>

namespace cli {

// While one lives, Ctrl-C sets a flag and breaks off a blocking read, instead of ending the
// program.
class InterruptCatcher {
public:
    InterruptCatcher();
    ~InterruptCatcher();
    InterruptCatcher(const InterruptCatcher&) = delete;
    InterruptCatcher& operator=(const InterruptCatcher&) = delete;

    // Whether Ctrl-C was pressed since the last call.
    bool take();

private:
    struct sigaction previous_ {};
};

}  // namespace cli
