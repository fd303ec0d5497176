// Fits the calls of earlier turns to what a chat template can write.
#pragma once

#include <string>
#include <string_view>

#include "chat/jinja/value.h"
#include "chat/reply_format.h"

namespace sparkinfer {

// The id itself if the template accepts it, and otherwise one that follows from it.
std::string fit_call_id(std::string_view id, const ReplyFormat& format);

// The messages with such ids, and with their calls in their content if the template omits calls.
jinja::Value fit_calls(const jinja::Value& messages, const ReplyFormat& format);

}  // namespace sparkinfer
