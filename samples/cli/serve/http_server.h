// HTTP for a service that takes JSON and answers with JSON or with server-sent events.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cli::serve {

using Headers = std::vector<std::pair<std::string, std::string>>;
// Tells whether the client has gone, or the server is stopping.
using IsAbandoned = std::function<bool()>;

struct HttpRequest {
    std::string method;
    std::string path;
    std::string host;
    std::optional<std::string> origin;
    std::string authorization;
    std::string requested_headers;  // of a browser's preflight request
    std::string body;
    IsAbandoned is_abandoned;
};

struct HttpResponse {
    // Returns false if the client takes no more.
    using Send = std::function<bool(std::string_view)>;

    std::string json;
    // If it is set, the body is the events that it sends.
    std::function<void(const Send&)> stream;
};

// Its calls come from many threads. They throw an ApiError to refuse a request.
class Service {
public:
    virtual ~Service() = default;
    // For any response to the request, a refusal included.
    virtual Headers headers_for(const HttpRequest& request) const = 0;
    // Sees the request before its body is read.
    virtual void admit(const HttpRequest& request) const = 0;
    virtual HttpResponse answer(const HttpRequest& request) = 0;
};

class HttpServer {
public:
    // Binds at once. Port 0 takes a free one.
    HttpServer(const std::string& host, int port, size_t most_connections,
               std::chrono::seconds timeout);
    ~HttpServer();

    int port() const;
    // Serves until `is_stopped`, and then breaks off every connection.
    void run(Service& service, const std::function<bool()>& is_stopped);

private:
    class Listener;
    std::unique_ptr<Listener> listener_;
};

}  // namespace cli::serve
