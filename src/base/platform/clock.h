#pragma once

#include <ctime>

namespace sparkinfer {

// Now, in the system's time zone. Thread-safe.
std::tm local_time();

}  // namespace sparkinfer
