// Copies of a sequence's recurrent state and sliding windows at earlier lengths, and the choice of
// which to keep.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace sparkinfer {

struct StateCheckpoint {
    uint32_t length = 0;
    // It follows a user's message, not a tool's result. Templates rewrite a turn from there on.
    bool opens_turn = true;
    std::shared_ptr<std::byte[]> state = {};
    bool is_shared = false;  // another owner may be reading `state`
};

// How many checkpoints of so many bytes a sequence keeps.
inline size_t count_checkpoints(uint64_t bytes, uint64_t budget, uint32_t context_length) {
    return bytes != 0 ? std::min<uint64_t>(budget / bytes, context_length) : 0;
}

// The checkpoints are kept by ascending length. Three are vital, in this order. That of the last
// turn serves a new turn or a second try. The latest serves the next tool round. That of the turn
// before serves an edit of the last message.
class Checkpoints {
public:
    static constexpr size_t kMostVital = 3;

    explicit Checkpoints(size_t capacity) : capacity_(capacity) {}

    // Null if there is none.
    [[nodiscard]] const StateCheckpoint* latest() const {
        return kept_.empty() ? nullptr : &kept_.back();
    }
    [[nodiscard]] size_t count() const { return kept_.size(); }
    [[nodiscard]] size_t room() const { return capacity_ - kept_.size(); }
    // Returns a buffer that this frees, if any.
    std::shared_ptr<std::byte[]> drop_beyond(uint32_t length);
    // Adds one beyond the others. Returns it for its state to be written, or null if it is known or
    // not worth its place. It may come with the buffer of the one that gave way.
    StateCheckpoint* add(uint32_t length, bool opens_turn);

    void drop_least_useful() { remove(least_useful()); }
    std::vector<StateCheckpoint> release() noexcept { return std::exchange(kept_, {}); }

    std::vector<StateCheckpoint> share_all();
    std::vector<StateCheckpoint> share_vital();
    // Keeps as many as it has room for.
    void assign(std::vector<StateCheckpoint> checkpoints);

private:
    [[nodiscard]] std::vector<size_t> vital_indices() const;
    [[nodiscard]] size_t least_useful() const;
    StateCheckpoint remove(size_t index);

    size_t capacity_;
    std::vector<StateCheckpoint> kept_;
};

}  // namespace sparkinfer
