#include <sys/stat.h>
#include <unistd.h>

#include "commands.h"
#include "files.h"
#include "messages.h"
#include "reply.h"
#include "request.h"

namespace cli {
namespace {

std::string piped_text(const Options& options) {
    const PromptOptions& prompt = options.prompt;
    for (const auto& file : {prompt.tools_file, prompt.template_file, options.reply.schema_file}) {
        if (file == "-") return "";
    }
    // A terminal or /dev/null has no text to give, and nohup makes the latter unreadable.
    struct stat input {};
    const bool is_piped = fstat(STDIN_FILENO, &input) == 0 && !S_ISCHR(input.st_mode);
    return is_piped ? read_text("-") : "";
}

// Piped text and then the question make up the message, unless a flag gives the prompt.
Options with_question(Options options) {
    PromptOptions& prompt = options.prompt;
    if (prompt.is_given() || (prompt.continues && options.load_file)) return options;
    std::string text = piped_text(options);
    if (!text.empty() && prompt.question) text += text.ends_with('\n') ? "\n" : "\n\n";
    if (text.empty() && !prompt.question) {
        throw UsageError("a question, piped text, --prompt or --messages is required");
    }
    prompt.text = text + prompt.question.value_or("");
    return options;
}

}  // namespace

int run_command(const Options& given) {
    const Options options = with_question(given);
    Request request(options);
    const Chat chat(load_model(options.model));
    if (const auto& path = options.load_file) {
        call(sparkinfer_chat_load, chat.get(), path->data(), path->size());
        if (!request.messages().empty()) {
            request.set_messages_json(
                messages_text(with_message(chat_messages(chat), request.messages().back())));
        } else if (!options.prompt.is_given()) {
            request.set_messages_json(messages_text(chat_messages(chat)));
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
