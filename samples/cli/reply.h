// Streams a reply to the console. Ctrl-C stops it, and the chat keeps what was shown.
#pragma once

#include "library.h"

namespace cli {

struct Reply {
    int32_t end_reason = SPARKINFER_END_NONE;
    uint32_t dropped_messages = 0;
};

enum class ReplyStyle {
    kText,       // the answer and tool calls on standard output, reasoning on standard error
    kJsonLines,  // one event a line
};

Reply stream_reply(const Chat& chat, const sparkinfer_request* request, ReplyStyle style);
void notice_dropped(uint32_t messages);

}  // namespace cli
