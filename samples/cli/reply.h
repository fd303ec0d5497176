// Streams a reply to the console. Ctrl-C cancels it.
#pragma once

#include <string>

#include "library.h"

namespace cli {

struct Reply {
    std::string text;
    int32_t end_reason = SPARKINFER_END_NONE;
};

enum class ReplyStyle {
    kText,       // the answer on standard output, reasoning on standard error
    kJsonLines,  // one event a line
};

Reply stream_reply(const Chat& chat, const sparkinfer_request* request, ReplyStyle style);

}  // namespace cli
