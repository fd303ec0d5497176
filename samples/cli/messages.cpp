#include "messages.h"

namespace cli {
namespace {

constexpr size_t kUsualBytes = 1 << 16;

}  // namespace

Messages with_message(Messages messages, const Message& message) {
    messages.push_back({{"role", message.role}, {"content", message.content}});
    return messages;
}

Messages chat_messages(const Chat& chat) {
    return Messages::parse(chat.messages_json());
}

Messages saved_messages(const std::string& path) {
    return Messages::parse(
        fetch<std::string>(kUsualBytes, sparkinfer_chat_file_messages, path.data(), path.size()));
}

std::string messages_text(const Messages& messages) {
    try {
        return messages.dump();
    } catch (const Messages::type_error&) {
        throw Refusal("the message is not valid UTF-8");
    }
}

}  // namespace cli
