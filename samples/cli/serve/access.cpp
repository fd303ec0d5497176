#include "serve/access.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <strings.h>

#include <algorithm>

#include "serve/api_error.h"

namespace cli::serve {
namespace {

enum class HostKind { kLoopback, kOtherAddress, kName };

bool same_ignoring_case(const std::string& left, const std::string& right) {
    return left.size() == right.size() && strcasecmp(left.c_str(), right.c_str()) == 0;
}

bool contains(const std::vector<std::string>& list, const std::string& text) {
    return std::ranges::any_of(list,
                               [&](const auto& item) { return same_ignoring_case(item, text); });
}

HostKind kind_of(const std::string& host) {
    using enum HostKind;
    if (in_addr address{}; inet_pton(AF_INET, host.c_str(), &address) == 1) {
        return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET ? kLoopback
                                                                           : kOtherAddress;
    }
    if (in6_addr address{}; inet_pton(AF_INET6, host.c_str(), &address) == 1) {
        return IN6_IS_ADDR_LOOPBACK(&address) ? kLoopback : kOtherAddress;
    }
    return same_ignoring_case(host, "localhost") ? kLoopback : kName;
}

// Its time does not tell how much of the key was right.
bool has_key(const std::string& authorization, const std::string& key) {
    const std::string scheme = "Bearer ";
    return authorization.size() == scheme.size() + key.size() &&
           same_ignoring_case(authorization.substr(0, scheme.size()), scheme) &&
           CRYPTO_memcmp(authorization.data() + scheme.size(), key.data(), key.size()) == 0;
}

}  // namespace

Access::Access(ServeOptions options) : options_(std::move(options)) {
    if (kind_of(options_.host) != HostKind::kLoopback && options_.api_key.empty()) {
        throw std::runtime_error("other machines could reach '" + options_.host +
                                 "', so it needs an API key: set SPARKINFER_API_KEY");
    }
    // Some versions of cpp-httplib undo percent-encoding in every header.
    const auto is_plain = [](char letter) {
        return letter > ' ' && letter <= '~' && letter != '%';
    };
    if (!std::ranges::all_of(options_.api_key, is_plain)) {
        throw std::runtime_error("an API key must be printable ASCII, without spaces or %");
    }
}

bool Access::is_our_host(const std::string& header) const {
    const std::string host = header.starts_with('[') ? header.substr(1, header.find(']') - 1)
                                                     : header.substr(0, header.find(':'));
    const HostKind kind = kind_of(host);
    return kind == HostKind::kLoopback || contains(options_.allowed_hosts, host) ||
           same_ignoring_case(host, options_.host) ||
           (kind == HostKind::kOtherAddress && kind_of(options_.host) != HostKind::kLoopback);
}

void Access::check(const HttpRequest& request) const {
    if (!is_our_host(request.host)) {
        throw ApiError(403, "the request's Host is not this server's; --allow-host adds a name");
    }
    if (request.origin && !contains(options_.allowed_origins, *request.origin) &&
        !same_ignoring_case(*request.origin, "http://" + request.host)) {
        throw ApiError(403, "the request comes from a web page; --allow-origin lets one in");
    }
    // A browser sends no key with its preflight request.
    if (!options_.api_key.empty() && request.method != "OPTIONS" &&
        !has_key(request.authorization, options_.api_key)) {
        throw ApiError(401, "the API key is missing or wrong", "", "invalid_api_key");
    }
}

Headers Access::cors_headers(const HttpRequest& request) const {
    if (!request.origin || !contains(options_.allowed_origins, *request.origin)) return {};
    Headers headers = {{"Access-Control-Allow-Origin", *request.origin}, {"Vary", "Origin"}};
    if (!request.requested_headers.empty()) {
        headers.emplace_back("Access-Control-Allow-Headers", request.requested_headers);
    }
    return headers;
}

}  // namespace cli::serve
