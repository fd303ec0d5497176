// When to ask the hub again, and how long to wait first.
#pragma once

#include <chrono>
#include <optional>

#include "hub/http.h"

namespace cli::hub {

inline constexpr int kMostRetries = 5;
// The hub's rate limits run over five minutes, so a much longer wait is an outage.
inline constexpr std::chrono::seconds kLongestWait{600};

// Whether the status stands for a passing condition, such as a rate limit.
bool is_busy(const Response& response);
// The wait that the response's RateLimit or Retry-After header asks for.
std::optional<std::chrono::seconds> requested_wait(const Response& response);
// The wait when the server names none. It doubles with each retry, counted from 0.
std::chrono::milliseconds backoff(int retry);

}  // namespace cli::hub
