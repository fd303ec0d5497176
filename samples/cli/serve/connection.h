// A client's socket, with limits on how much it may send and how long it may take.
#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstddef>

namespace cli::serve {

class Connection {
public:
    enum class Excess { kNone, kBytes, kTime };

    // Takes over `socket`.
    Connection(int socket, std::chrono::seconds timeout) : socket_(socket), timeout_(timeout) {}
    ~Connection();
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;

    // Waits for a request's first byte, and starts the time in which all of it must arrive.
    bool await_request();
    // Reads fail after this many more bytes.
    void allow(size_t bytes) { allowance_ = bytes; }
    // Both return -1 on failure. A write fails if the client takes nothing for the timeout.
    ssize_t read(char* target, size_t capacity);
    ssize_t write(const char* bytes, size_t count);
    // The limit that made a read fail.
    Excess excess() const { return excess_; }

    // Whether the client has hung up, or `interrupt` was called.
    bool is_closed() const;
    // From any thread: makes every wait, read and write fail.
    void interrupt() const;
    // Closing a socket with unread bytes resets it, which can destroy a refusal on its way to the
    // client. So this ends the output, and discards input for a moment.
    void linger();

    int socket() const { return socket_; }

private:
    using Clock = std::chrono::steady_clock;

    bool wait_for(short event, Clock::time_point deadline) const;
    bool refill();

    int socket_;
    std::chrono::seconds timeout_;
    Clock::time_point deadline_;
    size_t allowance_ = 0;
    Excess excess_ = Excess::kNone;
    std::array<char, size_t{1} << 14> buffer_{};
    size_t next_ = 0;  // the unread part of the buffer
    size_t end_ = 0;
};

}  // namespace cli::serve
