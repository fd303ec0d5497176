// Reads the header of one of the messages that make up a reply of gpt-oss.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "chat/reply_format.h"

namespace sparkinfer {

struct MessageHeader {
    // The message is for the user. Any other that is not a call is private, like thinking.
    bool is_answer = false;
    std::optional<std::string> function = {};  // the application's tool that it calls
};

// The format and the texts have marked controls. A header runs from the end of the message before
// it up to the format's `header_end`.
MessageHeader read_message_header(std::string_view text);

// Whether `text` starts as a header does, or may still do so if `can_grow`.
bool starts_header(std::string_view text, const ReplyFormat& format, bool can_grow);

// The header less the markers that part it from the message before, or as many as it has so far.
std::string_view skip_message_break(std::string_view text, const ReplyFormat& format);

// Whether `text` is just the start of one of the format's own headers.
bool is_cut_header(std::string_view text, const ReplyFormat& format);

}  // namespace sparkinfer
