#include "chat/open_message.h"

#include "chat/blanks.h"
#include "chat/jinja/value.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

OpenMessage split_thinking(std::string_view content, const ReplyFormat& format) {
    const std::string_view rest = trim_left(content.substr(format.think_open.size()), "\n");
    const size_t end = rest.find(format.think_close);
    if (end == std::string_view::npos) return {std::string(rest), "", false};
    return {std::string(trim_right(rest.substr(0, end), "\n")),
            std::string(trim_left(rest.substr(end + format.think_close.size()), "\n")), true};
}

}  // namespace

OpenMessage read_open_message(const Conversation& conversation, const ReplyFormat& format) {
    const jinja::List& messages = conversation.messages().as_list();
    const jinja::Dict& last = messages.back().as_dict();
    if (const std::string_view role = last.find("role")->as_view(); role != "assistant") {
        fail(SI_INVALID_ARGUMENT, "only an assistant's message can be continued, but the last ",
             "message has the role \"", role, "\"");
    }
    if (messages.size() == 1) {
        fail(SI_INVALID_ARGUMENT, "the message to continue must follow another message");
    }
    if (last.find("tool_calls") != nullptr) {
        fail(SI_INVALID_ARGUMENT, "the last message cannot be continued, because it has tool ",
             "calls; send their results instead");
    }
    const std::string_view content = last.find("content")->as_view();
    const jinja::Value* field = last.find("reasoning_content");
    const std::string_view reasoning =
        field != nullptr && field->is_string() ? field->as_view() : "";
    const bool thinks = !format.think_open.empty();
    if (thinks && reasoning.empty() && content.starts_with(format.think_open)) {
        return split_thinking(content, format);
    }
    if (thinks && content.empty() && reasoning.find(format.think_close) != std::string_view::npos) {
        fail(SI_INVALID_ARGUMENT, "the thinking to continue holds its own end, ",
             format.think_close);
    }
    return {std::string(reasoning), std::string(content), !content.empty()};
}

}  // namespace sparkinfer
