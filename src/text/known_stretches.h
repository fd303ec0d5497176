// The tokens of long stretches of text that come again and again, such as a system prompt.
//
// A tokenizer cuts a text at its added tokens, and encodes each stretch between them by itself. So
// a stretch has the same tokens in whatever text it comes again.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace sparkinfer {

// Thread-safe.
class KnownStretches {
public:
    // All that a stretch's tokens depend on.
    struct Stretch {
        std::string_view text;
        bool starts_text, has_literal, is_continuation;

        bool operator==(const Stretch&) const = default;
    };

    // Appends the stretch's tokens, or else returns false.
    bool recall(const Stretch& stretch, std::vector<int32_t>& ids) {
        if (!is_worth_keeping(stretch)) return false;
        const std::lock_guard lock(mutex_);
        const auto found = std::ranges::find(entries_, stretch, &Entry::stretch);
        if (found == entries_.end()) return false;
        ids.insert(ids.end(), found->ids.begin(), found->ids.end());
        entries_.splice(entries_.begin(), entries_, found);
        return true;
    }

    void remember(const Stretch& stretch, std::span<const int32_t> ids) {
        if (!is_worth_keeping(stretch)) return;
        const std::lock_guard lock(mutex_);
        entries_.push_front({std::string(stretch.text), stretch, {ids.begin(), ids.end()}});
        entries_.front().stretch.text = entries_.front().text;
        if (entries_.size() > kMostEntries) entries_.pop_back();
    }

private:
    static constexpr size_t kMostEntries = 16, kLeastBytes = 256, kMostBytes = 256 << 10;

    struct Entry {
        std::string text;
        Stretch stretch;  // views `text`
        std::vector<int32_t> ids;
    };

    static bool is_worth_keeping(const Stretch& stretch) {
        return stretch.text.size() >= kLeastBytes && stretch.text.size() <= kMostBytes;
    }

    std::mutex mutex_;
    std::list<Entry> entries_;  // the latest used first
};

}  // namespace sparkinfer
