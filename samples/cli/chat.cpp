// Reads the user's lines, and tells commands from messages.
#include <charconv>
#include <cstdlib>

#include "commands.h"
#include "console.h"
#include "conversation.h"
#include "line_reader.h"

namespace cli {
namespace {

constexpr std::string_view kGreeting =
    "/help lists the commands. Ctrl-C stops a reply, and Ctrl-D leaves.\n";
constexpr std::string_view kHelp =
    "/regenerate         answer your last message again\n"
    "/edit [TEXT]        change your last message, and answer that\n"
    "/think [on|off|N]   reason before answering, for at most N tokens\n"
    "/save FILE          write the chat\n"
    "/load FILE          go on with a saved chat\n"
    "/clear              start afresh\n"
    "/exit               leave\n"
    "End a line with \\ to go on in the next.\n";
constexpr const char* kSpaces = " \t\n";

std::string trimmed(const std::string& text) {
    const size_t first = text.find_first_not_of(kSpaces);
    if (first == std::string::npos) return "";
    return text.substr(first, text.find_last_not_of(kSpaces) + 1 - first);
}

// No shell has seen it, so quotes and ~ are read here.
std::string file_argument(const std::string& command, std::string path) {
    if (path.size() >= 2 && path.front() == path.back() && (path[0] == '"' || path[0] == '\'')) {
        path = path.substr(1, path.size() - 2);
    }
    if (path.empty()) throw Refusal(command + " needs a file's name");
    const char* home = std::getenv("HOME");  // NOLINT(concurrency-mt-unsafe): nothing sets it
    return home != nullptr && path.starts_with("~/") ? home + path.substr(1) : path;
}

class Session {
public:
    explicit Session(Options options) : options_(std::move(options)) {}

    int run() {
        tell(options_.model.name + " on " + model_info(model_).device + "\n");
        tell(kGreeting);
        bool all_done = true;
        while (const std::optional<std::string> line = reader_.read()) {
            if (trimmed(*line) == "/exit" || trimmed(*line) == "/quit") break;
            all_done &= attempt(*line);
        }
        return all_done || reader_.interactive() ? 0 : kExitBadInput;
    }

private:
    void tell(std::string_view text) const {
        if (reader_.interactive()) print_aside(text);
    }

    bool attempt(const std::string& line) {
        try {
            obey(line);
            return true;
        } catch (const LibraryError& error) {
            notice(error.what());
            if (error.status == SPARKINFER_ERROR_CONTEXT_FULL) {
                notice("send a shorter message, or start again with a larger --context");
            }
        } catch (const Refusal& refusal) {
            notice(refusal.what());
        }
        return false;
    }

    // Any other line is a message, even if it starts with a slash.
    void obey(const std::string& line) {
        const std::string command = line.substr(0, line.find_first_of(kSpaces));
        const std::string argument = trimmed(line.substr(command.size()));
        if (command == "/help" && argument.empty()) {
            print_aside(kHelp);
        } else if (command == "/clear" && argument.empty()) {
            conversation_.clear();
        } else if (command == "/regenerate" && argument.empty()) {
            conversation_.regenerate();
        } else if (command == "/edit") {
            edit(argument);
        } else if (command == "/think") {
            set_thinking(argument);
        } else if (command == "/save") {
            conversation_.save(file_argument(command, argument));
            tell("Saved.\n");
        } else if (command == "/load") {
            tell(format("Loaded %zu messages.\n",
                        conversation_.load(file_argument(command, argument))));
        } else if (!trimmed(line).empty()) {
            conversation_.say(line);
        }
    }

    void edit(std::string text) {
        if (text.empty()) {
            if (!reader_.interactive()) throw Refusal("/edit needs the new text");
            text = reader_.read(conversation_.last_user_text()).value_or("");
        }
        if (!trimmed(text).empty()) conversation_.edit(text);
    }

    void set_thinking(const std::string& word) {
        uint32_t budget = 0;
        if (!word.empty() && word != "on" && word != "off") {
            const char* end = word.data() + word.size();
            if (std::from_chars(word.data(), end, budget).ptr != end || budget == 0) {
                throw Refusal("/think takes on, off or a number of tokens, not '" + word + "'");
            }
        }
        options_.prompt.think = word == "off" ? SPARKINFER_THINK_OFF : SPARKINFER_THINK_ON;
        options_.reply.think_budget = budget;
        tell(word == "off" ? "Thinking is off.\n" : "Thinking is on.\n");
    }

    Options options_;
    Request request_{options_};
    Model model_ = load_model(options_.model);
    Conversation conversation_{model_, request_};
    LineReader reader_;
};

}  // namespace

int chat_command(const Options& options) {
    return Session(options).run();
}

}  // namespace cli
