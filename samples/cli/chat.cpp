#include <algorithm>

#include "commands.h"
#include "console.h"
#include "line_reader.h"
#include "reply.h"
#include "request.h"

namespace cli {
namespace {

constexpr std::string_view kHelp =
    "/clear starts afresh, and /exit or Ctrl-D leaves. Ctrl-C stops a reply.\n"
    "End a line with \\ to go on in the next.\n";

class Conversation {
public:
    Conversation(const Options& options, const Model& model, Request& request)
        : model_(model),
          request_(request),
          chat_(create_chat(model)),
          context_length_(model_info(model).context_length),
          system_messages_(options.prompt.system ? 1 : 0) {}

    void clear() { request_.messages.resize(system_messages_); }

    // A turn that fails leaves the conversation as it was.
    bool take_turn(const std::string& text) {
        const std::vector<Message> before = request_.messages;
        try {
            request_.messages.push_back({"user", text});
            make_room();
            Reply reply = stream_reply(chat_, request_.get(), ReplyStyle::kText);
            request_.messages.push_back({"assistant", std::move(reply.text)});
            return true;
        } catch (const LibraryError& error) {
            request_.messages = before;
            notice(error.what());
            if (error.status == SPARKINFER_ERROR_CONTEXT_FULL) {
                notice("send a shorter message, or start again with a larger --context");
            }
            return false;
        }
    }

private:
    size_t prompt_tokens() {
        return call_for<std::vector<int32_t>>(context_length_, sparkinfer_prompt_tokens,
                                              model_.get(), request_.get())
            .size();
    }

    // Frees half the context at once, since the rest of the prompt must then be processed again.
    void make_room() {
        const size_t reply_room = std::min<size_t>(context_length_ / 4, 1024);
        size_t tokens = prompt_tokens();
        if (tokens + reply_room <= context_length_) return;
        std::vector<Message>& messages = request_.messages;
        size_t forgotten = 0;
        while (tokens > context_length_ / 2 && messages.size() > system_messages_ + 1) {
            const auto oldest = messages.begin() + system_messages_;
            messages.erase(oldest, oldest + 2);
            forgotten += 2;
            tokens = prompt_tokens();
        }
        if (forgotten > 0 && tokens < context_length_) {
            notice(
                format("the context of %zu tokens is nearly full, so the oldest %zu messages "
                       "are forgotten; --context sets its size",
                       context_length_, forgotten));
        }
    }

    const Model& model_;
    Request& request_;
    Chat chat_;
    size_t context_length_;
    uint32_t system_messages_;
};

}  // namespace

int chat_command(const Options& options) {
    Request request(options);
    const Model model = load_model(options.model);
    Conversation conversation(options, model, request);
    LineReader reader;
    if (reader.interactive()) {
        print_aside(options.model.name + " on " + model_info(model).device + "\n");
        print_aside(kHelp);
    }
    bool all_answered = true;
    while (const std::optional<std::string> line = reader.read()) {
        if (*line == "/exit" || *line == "/quit") break;
        if (*line == "/clear") {
            conversation.clear();
        } else if (*line == "/help") {
            print_aside(kHelp);
        } else if (line->find_first_not_of(" \t\n") != std::string::npos) {
            all_answered &= conversation.take_turn(*line);
        }
    }
    return all_answered || reader.interactive() ? 0 : kExitBadInput;
}

}  // namespace cli
