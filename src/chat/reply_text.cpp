#include "chat/reply_text.h"

#include <algorithm>
#include <utility>

#include "platform/error.h"

namespace sparkinfer {

ReplyText::Stop::Stop(std::string spelling) : text(std::move(spelling)), shorter(text.size()) {
    for (size_t length = 2; length < text.size(); ++length) {
        shorter[length] = after(shorter[length - 1], text[length - 1]);
    }
}

// The length of the match once `byte` has followed one of `length`, which is not whole.
size_t ReplyText::Stop::after(size_t length, char byte) const {
    while (length > 0 && text[length] != byte) length = shorter[length];
    return text[length] == byte ? length + 1 : 0;
}

ReplyText::ReplyText(std::vector<std::string> stops) {
    for (size_t i = 0; i < stops.size(); ++i) {
        if (stops[i].empty()) fail(SI_INVALID_ARGUMENT, "stop string ", i, " is empty");
        require_utf8(stops[i], concat("stop string ", i));
        stops_.emplace_back(std::move(stops[i]));
    }
}

std::string ReplyText::push(std::string_view bytes) {
    return release(decoder_.push(bytes));
}

std::string ReplyText::finish() {
    std::string text = release(decoder_.finish());
    text.append(held_.begin(), held_.end());
    held_.clear();
    for (Stop& stop : stops_) stop.matched = 0;
    return text;
}

bool ReplyText::is_stop_string(std::string_view text) const {
    return std::ranges::find(stops_, text, &Stop::text) != stops_.end();
}

// The stop string that ends first wins, since a later end could not have been seen in time.
std::string ReplyText::release(std::string_view text) {
    std::string certain;
    for (const char byte : text) {
        if (stopped_) break;
        size_t longest = 0;
        size_t longest_whole = 0;
        for (Stop& stop : stops_) {
            stop.matched = stop.after(stop.matched, byte);
            longest = std::max(longest, stop.matched);
            if (stop.matched == stop.text.size()) {
                longest_whole = std::max(longest_whole, stop.matched);
            }
        }
        stopped_ = longest_whole > 0;
        held_.push_back(byte);
        for (; held_.size() > (stopped_ ? longest_whole : longest); held_.pop_front()) {
            certain += held_.front();
        }
    }
    if (stopped_) held_.clear();
    return certain;
}

}  // namespace sparkinfer
