// Room for recursion, which a host's threads may lack.
#pragma once

#include <functional>

namespace sparkinfer {

// Calls `body` with at least 2 MiB of stack: on this thread if it has them, and otherwise on a new
// one, for which it waits. Exceptions pass through.
void with_deep_stack(const std::function<void()>& body);

}  // namespace sparkinfer
