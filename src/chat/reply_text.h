// Turns a reply's bytes into whole UTF-8 that ends before the first stop string.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "text/utf8.h"

namespace sparkinfer {

// How the bytes are split between calls does not change the joined result.
class ReplyText {
public:
    // Fails if a stop string is empty or is not UTF-8.
    explicit ReplyText(std::vector<std::string> stops = {});

    // Returns the text that is now certain. Whatever might begin a stop string is held back.
    std::string push(std::string_view bytes);
    // Returns what was held back. No stop string spans this call.
    std::string finish();

    [[nodiscard]] bool is_stopped() const { return stopped_; }
    [[nodiscard]] bool is_stop_string(std::string_view text) const;

private:
    // Follows one stop string through the text as Knuth, Morris and Pratt do, in linear time.
    struct Stop {
        explicit Stop(std::string spelling);
        [[nodiscard]] size_t after(size_t length, char byte) const;

        std::string text;
        // By the length of a match: the next shorter one that ends at the same place.
        std::vector<size_t> shorter;
        size_t matched = 0;
    };

    std::string release(std::string_view text);

    std::vector<Stop> stops_;
    Utf8Decoder decoder_;
    std::deque<char> held_;
    bool stopped_ = false;
};

}  // namespace sparkinfer
