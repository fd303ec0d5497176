#include "commands.h"
#include "reply.h"
#include "request.h"

namespace cli {

int run_command(const Options& options) {
    Request request(options);
    const Chat chat = create_chat(load_model(options.model));
    const ReplyStyle style = options.json ? ReplyStyle::kJsonLines : ReplyStyle::kText;
    const Reply reply = stream_reply(chat, request.get(), style);
    return reply.end_reason == SPARKINFER_END_CANCELLED ? kExitInterrupted : 0;
}

}  // namespace cli
