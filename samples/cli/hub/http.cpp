#include "hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <thread>

#include "console.h"
#include "files.h"
#include "hub/retry.h"
#include "hub/settings.h"

namespace cli::hub {
namespace {

constexpr int kMaxRedirects = 10;
constexpr long kConnectSeconds = 10;

struct Transfer {
    CURL* curl;
    const HttpClient::Sink* sink;
    Response response{};
    std::exception_ptr failure{};  // kept here, since it cannot be thrown through libcurl
};

std::string origin_of(const std::string& url) {
    const size_t scheme_end = url.find("://");
    return url.substr(0, url.find('/', scheme_end == std::string::npos ? 0 : scheme_end + 3));
}

size_t on_header(char* data, size_t, size_t size, void* user) {
    auto& headers = static_cast<Transfer*>(user)->response.headers;
    const std::string line(data, size);
    // A proxy's answer can come before the server's.
    if (line.starts_with("HTTP/")) headers.clear();
    if (const size_t colon = line.find(':'); colon != std::string::npos) {
        std::string name = line.substr(0, colon);
        std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
        std::string value = line.substr(colon + 1);
        value.erase(value.find_last_not_of(" \t\r\n") + 1);
        headers[name] = value.erase(0, value.find_first_not_of(" \t"));
    }
    return size;
}

size_t on_body(char* data, size_t, size_t size, void* user) {
    Transfer& transfer = *static_cast<Transfer*>(user);
    curl_easy_getinfo(transfer.curl, CURLINFO_RESPONSE_CODE, &transfer.response.status);
    try {
        if (transfer.sink && transfer.response.status / 100 == 2) {
            (*transfer.sink)(transfer.response, {data, size});
        }
        return size;
    } catch (...) {
        transfer.failure = std::current_exception();
        return 0;
    }
}

// Tools differ in which variable wins, so every bundle that is named is trusted.
void set_certificates(CURL* curl) {
    std::string bundles;
    for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
        const std::string path = environment(name);
        if (path.empty()) continue;
        if (std::filesystem::is_directory(path)) {
            curl_easy_setopt(curl, CURLOPT_CAPATH, path.c_str());
            continue;
        }
        try {
            bundles += read_bytes(path) + "\n";
        } catch (const std::system_error& error) {
            throw std::runtime_error(std::string(name) + ": " + error.what());
        }
    }
    if (!bundles.empty()) {
        curl_blob blob{bundles.data(), bundles.size(), CURL_BLOB_COPY};
        curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &blob);
    }
    if (const std::string folder = environment("SSL_CERT_DIR"); !folder.empty()) {
        curl_easy_setopt(curl, CURLOPT_CAPATH, folder.c_str());
    }
}

// libcurl reads every other proxy variable itself.
void set_upper_case_http_proxy(CURL* curl, const std::string& url) {
    const std::string proxy = environment("HTTP_PROXY");
    const bool applies =
        url.starts_with("http://") && !proxy.empty() && environment("http_proxy").empty();
    curl_easy_setopt(curl, CURLOPT_PROXY, applies ? proxy.c_str() : nullptr);
}

}  // namespace

std::string Response::header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient(const std::string& endpoint, std::string token, bool waits)
    : curl_(curl_easy_init(), curl_easy_cleanup),
      origin_(origin_of(endpoint)),
      token_(std::move(token)),
      waits_(waits) {
    CURL* curl = curl_.get();
    if (!curl) throw std::runtime_error("libcurl failed to start");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "sparkinfer");
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall_seconds());
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    set_certificates(curl);
}

bool HttpClient::sends_token_to(const std::string& url) const {
    return !token_.empty() && origin_of(url) == origin_;
}

Response HttpClient::request(const std::string& url, const std::string& range, const Sink* sink) {
    if (!url.starts_with("https://") && !url.starts_with("http://")) {
        throw std::runtime_error("'" + url + "' is not an http:// or https:// address");
    }
    CURL* curl = curl_.get();
    const std::string authorization = "Authorization: Bearer " + token_;
    const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
        sends_token_to(url) ? curl_slist_append(nullptr, authorization.c_str()) : nullptr,
        curl_slist_free_all);
    Transfer transfer{curl, sink};
    char detail[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl, sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_RANGE, range.empty() ? nullptr : range.c_str());
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    set_upper_case_http_proxy(curl, url);
    const CURLcode result = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);

    if (transfer.failure) std::rethrow_exception(transfer.failure);
    if (result != CURLE_OK) {
        throw ConnectionLost(origin_of(url) + ": " +
                             (*detail ? detail : curl_easy_strerror(result)));
    }
    Response& response = transfer.response;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
    const char* redirect = nullptr;
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
    if (redirect) response.redirect = redirect;
    return response;
}

Response HttpClient::request_with_retries(const std::string& url, const std::string& range,
                                          const Sink* sink) {
    for (int retry = 0;; ++retry) {
        Response response = request(url, range, sink);
        // The hub refuses a bad token even for a public model.
        if (response.status == 401 && sends_token_to(url)) {
            notice(origin_ +
                   " refused the access token, which may have expired; trying without it");
            token_.clear();
            response = request(url, range, sink);
        }
        if (!is_busy(response)) return response;

        const auto requested = requested_wait(response);
        std::string answer = origin_of(url) + " answered HTTP " + std::to_string(response.status);
        if (!waits_ || retry == kMostRetries || requested > kLongestWait) {
            if (requested)
                answer += " and asks to wait " + std::to_string(requested->count()) + " s";
            throw HubUnavailable(answer);
        }
        const std::chrono::duration<double> wait = requested ? *requested : backoff(retry);
        notice(answer + format("; trying again in %g s", wait.count()));
        std::this_thread::sleep_for(wait);
    }
}

Response HttpClient::follow(std::string url, const std::string& range, const Sink* sink,
                            const Test& enough) {
    for (int hop = 0; hop < kMaxRedirects; ++hop) {
        Response response = request_with_retries(url, range, sink);
        if ((enough && enough(response)) || response.redirect.empty()) return response;
        url = response.redirect;
    }
    throw HubUnavailable(origin_of(url) + " redirects without end");
}

std::string escape_path(std::string_view path) {
    std::string escaped;
    for (const char c : path) {
        const auto byte = static_cast<unsigned char>(c);
        const bool plain = (byte < 128 && std::isalnum(byte)) ||
                           std::string_view("/-._~").find(c) != std::string_view::npos;
        escaped += plain ? std::string(1, c) : format("%%%02X", byte);
    }
    return escaped;
}

std::string unescape(const std::string& text) {
    int length = 0;
    const std::unique_ptr<char, void (*)(void*)> plain(
        curl_easy_unescape(nullptr, text.c_str(), 0, &length), curl_free);
    if (!plain) throw std::bad_alloc();
    return {plain.get(), static_cast<size_t>(length)};
}

}  // namespace cli::hub
