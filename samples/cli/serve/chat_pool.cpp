#include "serve/chat_pool.h"

#include <algorithm>
#include <tuple>

#include "serve/api_error.h"

namespace cli::serve {

void throw_abandoned() {
    throw ApiError(400, "the connection was closed before the reply was whole");
}

void Outline::add(std::string_view piece, bool is_common) {
    pieces_.push_back({std::hash<std::string_view>()(piece), is_common ? 0 : piece.size()});
    bytes_ += pieces_.back().bytes;
}

size_t Outline::bytes_continued_by(const Outline& next) const {
    const auto end =
        std::ranges::mismatch(pieces_, next.pieces_, {}, &Piece::hash, &Piece::hash).in1;
    size_t bytes = 0;
    for (auto piece = pieces_.begin(); piece != end; ++piece) bytes += piece->bytes;
    return 2 * bytes >= bytes_ ? bytes : 0;
}

size_t ChatPool::free_slots() const {
    return std::ranges::count(slots_, false, &Slot::is_busy);
}

void ChatPool::await_turn(std::unique_lock<std::mutex>& lock, const IsAbandoned& is_abandoned) {
    if (waiting_.size() >= most_waiting_ + free_slots()) {
        throw ApiError(429, "every chat is busy and the queue is full; see --chats and --queue", "",
                       "rate_limit_exceeded");
    }
    const auto place = waiting_.insert(waiting_.end(), &is_abandoned);
    const auto is_our_turn = [&] { return place == waiting_.begin() && free_slots() > 0; };
    bool has_left = false;
    while (!has_left && !changed_.wait_for(lock, std::chrono::milliseconds(100), is_our_turn)) {
        has_left = is_abandoned();
    }
    waiting_.erase(place);
    changed_.notify_all();
    if (has_left) throw_abandoned();
}

// Failing one that holds the conversation, it is the one that has been idle for longest.
ChatPool::Slot& ChatPool::best_slot(const Outline& outline) {
    return *std::ranges::max_element(slots_, {}, [&](const Slot& slot) {
        return std::tuple(!slot.is_busy, slot.outline.bytes_continued_by(outline),
                          uses_ - slot.last_use);
    });
}

ChatPool::Lease ChatPool::take(Outline outline, const IsAbandoned& is_abandoned) {
    std::unique_lock lock(mutex_);
    await_turn(lock, is_abandoned);
    Slot& slot = best_slot(outline);
    slot.outline = std::move(outline);
    slot.is_busy = true;
    lock.unlock();
    const std::shared_ptr<Slot> held(&slot, [this, &slot](const Slot* /*slot*/) {
        const std::lock_guard guard(mutex_);
        slot.is_busy = false;
        slot.last_use = ++uses_;
        changed_.notify_all();
    });
    if (!slot.chat) slot.chat.emplace(model_);
    return {held, &*slot.chat};
}

bool ChatPool::release_idle() {
    const std::lock_guard lock(mutex_);
    bool any = false;
    for (Slot& slot : slots_) {
        if (slot.is_busy || !slot.chat) continue;
        slot = {};
        any = true;
    }
    return any;
}

}  // namespace cli::serve
