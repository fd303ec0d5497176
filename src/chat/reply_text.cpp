#include "chat/reply_text.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "platform/error.h"

namespace sparkinfer {
namespace {

// Where the stop string that ends first begins: a later end could not have been seen in time.
std::optional<size_t> find_stop(std::string_view text, const std::vector<std::string>& stops) {
    std::optional<std::pair<size_t, size_t>> first;
    for (const std::string& stop : stops) {
        const size_t begin = text.find(stop);
        if (begin == std::string_view::npos) continue;
        const std::pair end_and_begin(begin + stop.size(), begin);
        if (!first || end_and_begin < *first) first = end_and_begin;
    }
    return first ? std::optional(first->second) : std::nullopt;
}

size_t find_unfinished_stop(std::string_view text, const std::vector<std::string>& stops) {
    for (size_t begin = 0; begin < text.size(); ++begin) {
        for (const std::string& stop : stops) {
            if (stop.starts_with(text.substr(begin))) return begin;
        }
    }
    return text.size();
}

}  // namespace

ReplyText::ReplyText(std::vector<std::string> stops) : stops_(std::move(stops)) {
    for (size_t i = 0; i < stops_.size(); ++i) {
        if (stops_[i].empty()) fail(SI_INVALID_ARGUMENT, "stop string ", i, " is empty");
        require_utf8(stops_[i], concat("stop string ", i));
    }
}

std::string ReplyText::push(std::string_view bytes) {
    held_ += decoder_.push(bytes);
    return release();
}

std::string ReplyText::finish() {
    held_ += decoder_.finish();
    const std::string certain = release();
    return certain + std::exchange(held_, {});
}

bool ReplyText::is_stop_string(std::string_view text) const {
    return std::ranges::find(stops_, text) != stops_.end();
}

std::string ReplyText::release() {
    const std::optional<size_t> stop = stopped_ ? 0 : find_stop(held_, stops_);
    stopped_ = stop.has_value();
    std::string certain = held_.substr(0, stop ? *stop : find_unfinished_stop(held_, stops_));
    held_.erase(0, stopped_ ? held_.size() : certain.size());
    return certain;
}

}  // namespace sparkinfer
