// The assistant's unfinished message, which a request asks the model to continue.
#pragma once

#include <string>

#include "chat/messages.h"
#include "chat/reply_format.h"

namespace sparkinfer {

struct OpenMessage {
    std::string reasoning;
    std::string content;
    bool has_answer = false;  // Otherwise the model goes on thinking, or has not yet begun.

    // The text that the reply directly follows.
    [[nodiscard]] const std::string& open_text() const { return has_answer ? content : reasoning; }
};

// Reads the conversation's last message, whose thinking may stand between markers at the start of
// its content. Fails with SI_INVALID_ARGUMENT if that message cannot be continued.
OpenMessage read_open_message(const Conversation& conversation, const ReplyFormat& format);

}  // namespace sparkinfer
