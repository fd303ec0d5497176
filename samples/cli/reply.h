// Streams a reply to the console. Ctrl-C stops it, and the chat keeps what was shown.
#pragma once

#include "library.h"

namespace cli {

// A reply's last event, of which only the numbers are still valid.
using Reply = sparkinfer_event;

enum class ReplyStyle {
    kText,       // the answer and tool calls on standard output, reasoning on standard error
    kJsonLines,  // one event a line
};

Reply stream_reply(const Chat& chat, const sparkinfer_request* request, ReplyStyle style);
void notice_dropped(uint32_t messages);
// A few lines on the reply's prompt, its speed and the context that it took.
std::string statistics_text(const Reply& reply, uint32_t context_length);

}  // namespace cli
