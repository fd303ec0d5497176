// The server's chats. Each keeps the state of its last prompt, so a request gets the one that holds
// its conversation, and only its new messages are processed.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "library.h"
#include "serve/http_server.h"

namespace cli::serve {

// A prompt in outline: its messages, or the pieces of a plain text, in order.
class Outline {
public:
    // `is_common` marks what the library shares among all chats anyway, such as a system message.
    void add(std::string_view piece, bool is_common = false);
    // The bytes that both start with, or 0 if that is less than half of this one. Such a prompt is
    // another conversation, for which this one should not be given up.
    size_t bytes_continued_by(const Outline& next) const;

private:
    struct Piece {
        size_t hash;
        size_t bytes;
    };
    std::vector<Piece> pieces_;
    size_t bytes_ = 0;
};

class ChatPool {
public:
    // Gives its chat back when it is destroyed, which must be after the chat's reply has ended.
    using Lease = std::shared_ptr<const Chat>;

    ChatPool(const Model& model, size_t chats, size_t most_waiting)
        : model_(model), slots_(chats), most_waiting_(most_waiting) {}

    // Waits for a free chat, in the order of arrival. Throws an ApiError if too many wait already,
    // or if the request is abandoned.
    Lease take(Outline outline, const IsAbandoned& is_abandoned);
    // Frees the memory of the chats that are not in use. Returns whether there were any.
    bool release_idle();

private:
    struct Slot {
        std::optional<Chat> chat;  // absent until it is needed
        Outline outline;
        uint64_t last_use = 0;
        bool is_busy = false;
    };

    size_t free_slots() const;
    void await_turn(std::unique_lock<std::mutex>& lock, const IsAbandoned& is_abandoned);
    Slot& best_slot(const Outline& outline);

    const Model& model_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<Slot> slots_;
    std::list<const IsAbandoned*> waiting_;
    size_t most_waiting_;
    uint64_t uses_ = 0;
};

// Nobody reads it, but it unwinds the request.
[[noreturn]] void throw_abandoned();

}  // namespace cli::serve
