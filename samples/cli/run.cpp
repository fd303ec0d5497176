#include "commands.h"
#include "messages.h"
#include "reply.h"
#include "request.h"

namespace cli {

int run_command(const Options& options) {
    Request request(options);
    const Chat chat = create_chat(load_model(options.model));
    if (const auto& path = options.load_file) {
        call(sparkinfer_chat_load, chat.get(), path->data(), path->size());
        if (!request.messages().empty()) {
            request.set_messages_json(
                messages_text(with_message(chat_messages(chat), request.messages().back())));
        }
    }
    const ReplyStyle style = options.json ? ReplyStyle::kJsonLines : ReplyStyle::kText;
    const Reply reply = stream_reply(chat, request.get(), style);
    if (reply.dropped_messages > 0) notice_dropped(reply.dropped_messages);
    if (const auto& path = options.save_file) {
        call(sparkinfer_chat_save, chat.get(), path->data(), path->size());
    }
    return reply.end_reason == SPARKINFER_END_CANCELLED ? kExitInterrupted : 0;
}

}  // namespace cli
