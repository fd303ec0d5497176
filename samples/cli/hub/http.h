// HTTP through libcurl, with the environment's proxies and certificates.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

namespace cli::hub {

// The hub gives no usable answer, which another try or the cache may make up for.
struct HubUnavailable : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// A connection failed or broke off, so a download may go on where it stopped.
struct ConnectionLost : HubUnavailable {
    using HubUnavailable::HubUnavailable;
};

struct Response {
    long status = 0;
    std::map<std::string, std::string> headers;  // names in lower case
    std::string redirect;                        // a full URL, or empty

    std::string header(const std::string& name) const;  // empty if absent
};

class HttpClient {
public:
    // Gets the body of a successful response, piece by piece.
    using Sink = std::function<void(const Response& response, std::string_view bytes)>;
    using Test = std::function<bool(const Response& response)>;

    // `token` goes to the scheme, host and port of `endpoint`, and nowhere else. Unless `waits`, a
    // hub that is busy counts as unavailable at once.
    HttpClient(const std::string& endpoint, std::string token, bool waits);

    // Follows redirects until `enough` accepts a response.
    Response head(const std::string& url, const Test& enough) {
        return follow(url, "", nullptr, enough);
    }
    // Follows redirects. `range` is "FIRST-LAST" in bytes, or empty for the whole body.
    Response get(const std::string& url, const std::string& range, const Sink& sink) {
        return follow(url, range, &sink, nullptr);
    }

private:
    Response follow(std::string url, const std::string& range, const Sink* sink,
                    const Test& enough);
    Response request_with_retries(const std::string& url, const std::string& range,
                                  const Sink* sink);
    Response request(const std::string& url, const std::string& range, const Sink* sink);
    bool sends_token_to(const std::string& url) const;

    std::unique_ptr<void, void (*)(void*)> curl_;
    std::string origin_;
    std::string token_;  // emptied once the hub has refused it
    bool waits_;
};

// Percent-encodes all but the slashes.
std::string escape_path(std::string_view path);
// Undoes percent-encoding.
std::string unescape(const std::string& text);

}  // namespace cli::hub
