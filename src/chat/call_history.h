// Fits the tools, and the calls of earlier turns, to what a chat template can write.
#pragma once

#include <string>
#include <string_view>

#include "chat/jinja/value.h"
#include "chat/reply_format.h"

namespace sparkinfer {

// The id itself if the template accepts it, and otherwise one that follows from it.
std::string fit_call_id(std::string_view id, const ReplyFormat& format);

// The messages with such ids, and with their calls, results and texts where the template reads
// them.
jinja::Value fit_calls(const jinja::Value& messages, const ReplyFormat& format);

// The tools with every field that the template needs.
jinja::Value fit_tools(const jinja::Value& tools, const ReplyFormat& format);

// The fields of a tool or a call, which may stand under "function".
const jinja::Dict& function_of(const jinja::Value& entry);

}  // namespace sparkinfer
