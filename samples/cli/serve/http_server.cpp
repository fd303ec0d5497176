// cpp-httplib parses and writes HTTP. The versions that distributions ship set no bound on headers,
// on chunked or compressed bodies, on a request's total time or on waiting connections. So it reads
// through a Connection, which has those limits whatever the version, and the threads are ours.
#include "serve/http_server.h"

#include <httplib.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>

#include <charconv>
#include <future>
#include <list>
#include <system_error>

#include "console.h"
#include "serve/api_error.h"
#include "serve/connection.h"

namespace cli::serve {
namespace {

constexpr size_t kMostHeadBytes = size_t{16} << 10;
constexpr size_t kMostBodyBytes = size_t{8} << 20;
constexpr int kStopPollMs = 100;
constexpr char kJsonType[] = "application/json";
constexpr char kEventsType[] = "text/event-stream";

// Versions differ in which of these functions they declare, so those do not say `override`.
class ConnectionStream final : public httplib::Stream {
public:
    explicit ConnectionStream(Connection& connection) : connection_(connection) {}

    ssize_t read(char* target, size_t size) { return connection_.read(target, size); }
    ssize_t write(const char* bytes, size_t size) { return connection_.write(bytes, size); }
    socket_t socket() const { return connection_.socket(); }
    // The connection waits within its reads and writes.
    bool is_readable() const { return true; }
    bool is_writable() const { return true; }
    bool wait_readable() const { return true; }
    bool wait_writable() const { return true; }
    time_t duration() const { return 0; }
    void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
    void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}

private:
    Connection& connection_;
};

// One request and its response.
struct Exchange {
    Connection& connection;
    Service& service;
    HttpRequest request = {};
    // Until a request has been read to its end, what follows cannot be taken for the next one.
    bool must_close = true;
};

// The library's handlers are not told their connection, but each connection has its own thread.
thread_local Exchange* current = nullptr;

[[noreturn]] void refuse_long_body() {
    throw ApiError(413, "the request's body is longer than " + format_bytes(kMostBodyBytes));
}

ApiError unreadable_request() {
    switch (current->connection.excess()) {
        case Connection::Excess::kTime: return {408, "the request took too long to arrive"};
        case Connection::Excess::kBytes:
            return {431, "the request's headers are longer than " + format_bytes(kMostHeadBytes)};
        default: return {400, "the request is not valid HTTP"};
    }
}

void set_error(httplib::Response& response, const ApiError& error) {
    response.status = error.status;
    response.set_content(error.body(), kJsonType);
    if (error.status == 401) response.set_header("WWW-Authenticate", "Bearer");
    if (error.status == 429 || error.status == 503) response.set_header("Retry-After", "1");
}

void take_head(httplib::Request& head) {
    Connection& connection = current->connection;
    connection.allow(0);
    HttpRequest& request = current->request;
    request.method = head.method;
    // The service does the routing, so the library needs only one route.
    request.path = std::exchange(head.path, "/");
    if (head.get_header_value_count("Host") == 1) request.host = head.get_header_value("Host");
    if (head.has_header("Origin")) request.origin = head.get_header_value("Origin");
    request.authorization = head.get_header_value("Authorization");
    request.requested_headers = head.get_header_value("Access-Control-Request-Headers");
    request.is_abandoned = [&connection] { return connection.is_closed(); };
    // A body is JSON whatever curl calls it, and a response is whole and not compressed.
    head.headers.erase("Content-Type");
    head.headers.erase("Accept-Encoding");
    head.ranges.clear();
}

// The most bytes that the body may take on the wire.
size_t body_allowance(const httplib::Request& head) {
    if (head.has_header("Content-Encoding")) {
        throw ApiError(415, "the request's body must not be compressed");
    }
    const size_t lengths = head.get_header_value_count("Content-Length");
    const size_t encodings = head.get_header_value_count("Transfer-Encoding");
    if (lengths == 0 && encodings == 1 && head.get_header_value("Transfer-Encoding") == "chunked") {
        return kMostBodyBytes;
    }
    if (lengths != 1 || encodings != 0) throw ApiError(411, "the request needs one Content-Length");
    const std::string text = head.get_header_value("Content-Length");
    size_t length = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), length);
    if (error != std::errc() || *end != '\0') throw ApiError(400, "Content-Length is not valid");
    if (length > kMostBodyBytes) refuse_long_body();
    return length;
}

void respond(const httplib::Request& head, httplib::Response& response) {
    HttpResponse answer = current->service.answer(current->request);
    response.status = 200;
    if (!answer.stream) return response.set_content(answer.json, kJsonType);
    response.set_header("Cache-Control", "no-cache");
    response.set_header("X-Accel-Buffering", "no");  // nginx would otherwise hold events back
    const auto provide = [stream = std::move(answer.stream)](size_t, httplib::DataSink& sink) {
        bool is_open = true;
        // An empty write would end the body.
        stream([&](std::string_view text) {
            return is_open = text.empty() || sink.write(text.data(), text.size());
        });
        if (is_open) sink.done();
        return is_open;
    };
    if (head.version == "HTTP/1.0") {
        // That version, which some proxies speak, has no chunks. The body ends with the connection.
        current->must_close = true;
        return response.set_content_provider(kEventsType, provide);
    }
    response.set_chunked_content_provider(kEventsType, provide);
}

httplib::Server::HandlerResponse route(const httplib::Request& head, httplib::Response& response) {
    for (const auto& [name, value] : current->service.headers_for(current->request)) {
        response.set_header(name, value);
    }
    current->service.admit(current->request);
    if (head.method == "POST") {
        current->connection.allow(body_allowance(head));
        return httplib::Server::HandlerResponse::Unhandled;
    }
    current->must_close = head.has_header("Content-Length") || head.has_header("Transfer-Encoding");
    respond(head, response);
    return httplib::Server::HandlerResponse::Handled;
}

void post(const httplib::Request& head, httplib::Response& response,
          const httplib::ContentReader& read) {
    const bool is_whole = read([](const char* bytes, size_t count) {
        current->request.body.append(bytes, count);
        return true;
    });
    if (current->connection.excess() == Connection::Excess::kBytes) refuse_long_body();
    if (!is_whole) throw unreadable_request();
    current->must_close = false;
    respond(head, response);
}

// Old versions match a Range header with std::regex, which takes stack for each character. A few
// kilobytes of it would overflow the 2 MiB that threads get if `ulimit -s` is unlimited.
void give_threads_deep_stacks() {
    constexpr size_t kStackBytes = size_t{32} << 20;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kStackBytes);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

void turn_away(Connection& connection) {
    const std::string body = ApiError(503, "the server has too many connections").body();
    const std::string text = format(
        "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: 1\r\n"
        "Content-Type: %s\r\nContent-Length: %zu\r\n\r\n%s",
        kJsonType, body.size(), body.c_str());
    connection.write(text.data(), text.size());
}

}  // namespace

class HttpServer::Listener : httplib::Server {
public:
    Listener(const std::string& host, int port, size_t most_connections,
             std::chrono::seconds timeout)
        : most_connections_(most_connections), timeout_(timeout) {
        set_handlers();
        set_keep_alive_timeout(timeout.count());
        // By default it would share the port with another server, without a word.
        set_socket_options([](socket_t socket) { enable(socket, SOL_SOCKET, SO_REUSEADDR); });
        errno = EADDRNOTAVAIL;  // a name that cannot be resolved sets none
        port_ = port == 0 ? bind_to_any_port(host) : bind_to_port(host, port) ? port : -1;
        // Its own backlog is five connections, and a sixth would wait a second to try again.
        if (port_ < 0 || ::listen(svr_sock_, SOMAXCONN) != 0) {
            throw std::system_error(errno, std::generic_category(),
                                    format("cannot listen on %s, port %d", host.c_str(), port));
        }
    }

    ~Listener() override { close(svr_sock_); }

    int port() const { return port_; }

    void run(Service& service, const std::function<bool()>& is_stopped) {
        give_threads_deep_stacks();
        std::list<Client> clients;
        while (!is_stopped()) {
            pollfd watched{svr_sock_, POLLIN, 0};
            const bool has_caller = poll(&watched, 1, kStopPollMs) > 0;
            clients.remove_if([](const Client& client) { return client.has_left(); });
            if (has_caller) accept_one(service, clients);
        }
        for (const Client& client : clients) client.connection.interrupt();
    }

private:
    struct Client {
        Client(int socket, std::chrono::seconds timeout) : connection(socket, timeout) {}
        bool has_left() const {
            return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
        }

        Connection connection;
        // It takes any exception, which so ends only this connection, and it waits when destroyed.
        std::future<void> thread;
    };

    static void enable(int socket, int level, int option) {
        const int on = 1;
        setsockopt(socket, level, option, &on, sizeof on);
    }

    void set_handlers() {
        set_pre_routing_handler(route);
        Post("/", post);
        set_exception_handler([](const auto&, httplib::Response& response, std::exception_ptr) {
            set_error(response, current_api_error());
        });
        set_error_handler(HandlerWithResponse([](const auto&, httplib::Response& response) {
            if (response.body.empty()) set_error(response, unreadable_request());
            return HandlerResponse::Handled;
        }));
        set_post_routing_handler([](const auto&, httplib::Response& response) {
            current->must_close |= response.get_header_value("Connection") == "close";
            response.headers.erase("Keep-Alive");  // it has a limit on requests, which is not ours
            response.headers.erase("Connection");
            response.set_header("Connection", current->must_close ? "close" : "keep-alive");
        });
    }

    void accept_one(Service& service, std::list<Client>& clients) {
        const int socket = accept4(svr_sock_, nullptr, nullptr, SOCK_CLOEXEC);
        if (socket < 0) {
            // Out of descriptors, the caller stays in the backlog, and polling would spin.
            return std::this_thread::sleep_for(std::chrono::milliseconds(kStopPollMs));
        }
        enable(socket, IPPROTO_TCP, TCP_NODELAY);
        Client& client = clients.emplace_back(socket, timeout_);
        try {
            if (clients.size() <= most_connections_) {
                client.thread = std::async(std::launch::async, &Listener::converse, this,
                                           std::ref(client.connection), std::ref(service));
                return;
            }
        } catch (const std::system_error& error) {
            notice(std::string("cannot start a thread for a connection: ") + error.what());
        }
        turn_away(client.connection);
        clients.pop_back();
    }

    void converse(Connection& connection, Service& service) {
        ConnectionStream stream(connection);
        for (bool is_last = false; !is_last && connection.await_request();) {
            Exchange exchange{connection, service};
            current = &exchange;
            connection.allow(kMostHeadBytes);
            if (!process(*this, stream, is_last) || exchange.must_close) is_last = true;
            current = nullptr;
        }
        connection.linger();
    }

    // Later versions take the two ends' addresses too.
    static bool process(auto& self, httplib::Stream& stream, bool& is_last) {
        if constexpr (requires { self.process_request(stream, false, is_last, take_head); }) {
            return self.process_request(stream, false, is_last, take_head);
        } else {
            return self.process_request(stream, "", 0, "", 0, false, is_last, take_head);
        }
    }

    size_t most_connections_;
    std::chrono::seconds timeout_;
    int port_ = 0;
};

HttpServer::HttpServer(const std::string& host, int port, size_t most_connections,
                       std::chrono::seconds timeout)
    : listener_(std::make_unique<Listener>(host, port, most_connections, timeout)) {}

HttpServer::~HttpServer() = default;

int HttpServer::port() const {
    return listener_->port();
}

void HttpServer::run(Service& service, const std::function<bool()>& is_stopped) {
    listener_->run(service, is_stopped);
}

}  // namespace cli::serve
