// Turns a reply's bytes into whole UTF-8 that ends before the first stop string.
#pragma once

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
    // Returns what was held back.
    std::string finish();

    [[nodiscard]] bool is_stopped() const { return stopped_; }
    [[nodiscard]] bool is_stop_string(std::string_view text) const;

private:
    std::string release();

    std::vector<std::string> stops_;
    Utf8Decoder decoder_;
    std::string held_;
    bool stopped_ = false;
};

}  // namespace sparkinfer
