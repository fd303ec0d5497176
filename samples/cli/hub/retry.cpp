#include "hub/retry.h"

#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <ctime>

namespace cli::hub {
namespace {

std::optional<uint32_t> whole_number(std::string_view text) {
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error == std::errc::invalid_argument || end != text.data() + text.size()) return {};
    return error == std::errc() ? number : UINT32_MAX;
}

// The header reads "api";r=0;t=55, where r requests remain until a reset in t seconds.
std::optional<uint32_t> seconds_until_reset(std::string header) {
    constexpr std::string_view kExhausted = ";r=0;t=";
    std::erase(header, ' ');
    const size_t found = header.find(kExhausted);
    if (found == std::string::npos) return {};
    header.erase(0, found + kExhausted.size());
    return whole_number(header.substr(0, header.find_first_of(";,")));
}

}  // namespace

bool is_busy(const Response& response) {
    return response.status == 408 || response.status == 429 || response.status >= 500;
}

std::optional<std::chrono::seconds> requested_wait(const Response& response) {
    using std::chrono::seconds;
    if (const auto reset = seconds_until_reset(response.header("ratelimit"))) {
        return seconds(*reset) + seconds(1);  // the hub's figure is rounded
    }
    const std::string after = response.header("retry-after");
    if (const auto delay = whole_number(after)) return seconds(*delay);
    const std::time_t date = curl_getdate(after.c_str(), nullptr);
    if (date < 0) return {};
    return seconds(std::max<std::time_t>(date - std::time(nullptr), 0));
}

std::chrono::milliseconds backoff(int retry) {
    return std::chrono::milliseconds(500 << retry);
}

}  // namespace cli::hub
