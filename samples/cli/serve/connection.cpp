#include "serve/connection.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace cli::serve {

Connection::~Connection() {
    close(socket_);
}

bool Connection::wait_for(short event, Clock::time_point deadline) const {
    for (;;) {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
        if (left.count() <= 0) return false;
        pollfd watched{socket_, event, 0};
        const int ready = poll(&watched, 1, static_cast<int>(left.count()));
        if (ready >= 0 || errno != EINTR) return ready > 0;
    }
}

bool Connection::refill() {
    if (!wait_for(POLLIN, deadline_)) {
        excess_ = Excess::kTime;
        return false;
    }
    next_ = 0;
    end_ = std::max<ssize_t>(recv(socket_, buffer_.data(), buffer_.size(), MSG_DONTWAIT), 0);
    return end_ > 0;
}

bool Connection::await_request() {
    deadline_ = Clock::now() + timeout_;
    const bool has_begun = next_ < end_ || refill();
    deadline_ = Clock::now() + timeout_;
    return has_begun;
}

ssize_t Connection::read(char* target, size_t capacity) {
    if (allowance_ == 0) {
        excess_ = Excess::kBytes;
        return -1;
    }
    if (next_ == end_ && !refill()) return -1;
    const size_t count = std::min({capacity, end_ - next_, allowance_});
    std::copy_n(buffer_.data() + next_, count, target);
    next_ += count;
    allowance_ -= count;
    return static_cast<ssize_t>(count);
}

ssize_t Connection::write(const char* bytes, size_t count) {
    for (size_t done = 0; done < count;) {
        const ssize_t sent = send(socket_, bytes + done, count - done, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent >= 0) {
            done += sent;
        } else if (errno != EAGAIN || !wait_for(POLLOUT, Clock::now() + timeout_)) {
            return -1;
        }
    }
    return static_cast<ssize_t>(count);
}

bool Connection::is_closed() const {
    pollfd watched{socket_, POLLRDHUP, 0};
    return poll(&watched, 1, 0) > 0;
}

void Connection::interrupt() const {
    shutdown(socket_, SHUT_RDWR);
}

void Connection::linger() {
    shutdown(socket_, SHUT_WR);
    deadline_ = Clock::now() + std::chrono::seconds(1);
    while (refill()) continue;
}

}  // namespace cli::serve
