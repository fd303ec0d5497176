// Lists of messages in the OpenAI chat shape.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "library.h"
#include "request.h"

namespace cli {

using Messages = nlohmann::ordered_json;

Messages with_message(Messages messages, const Message& message);
Messages chat_messages(const Chat& chat);
Messages saved_messages(const std::string& path);
// Throws a Refusal for text that is not UTF-8.
std::string messages_text(const Messages& messages);

}  // namespace cli
