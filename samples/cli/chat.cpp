// Reads the user's lines, and tells commands from messages.
#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "command_line.h"
#include "commands.h"
#include "console.h"
#include "conversation.h"
#include "line_reader.h"
#include "suggestion.h"

namespace cli {
namespace {

constexpr std::string_view kGreeting =
    "/help lists the commands. Ctrl-C stops a reply, and Ctrl-D leaves.\n";
constexpr std::string_view kHelp =
    "/regenerate         answer your last message again\n"
    "/edit [TEXT]        change your last message, and answer that\n"
    "/system [TEXT]      show or replace the system message; \"\" removes it\n"
    "/set [NAME VALUE]   show the settings, or change one, as in /set temperature 0.2\n"
    "/think [on|off|N]   reason before answering, for at most N tokens\n"
    "/stats              show the last reply's speed, and how full the context is\n"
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

// The first word, and the rest.
std::pair<std::string, std::string> split_word(const std::string& line) {
    const std::string word = line.substr(0, line.find_first_of(kSpaces));
    return {word, trimmed(line.substr(word.size()))};
}

// No shell has seen the line, so quotes and ~ are read here.
std::string unquoted(const std::string& text) {
    const bool is_quoted = text.size() >= 2 && (text[0] == '"' || text[0] == '\'') &&
                           text.find(text[0], 1) == text.size() - 1;
    return is_quoted ? text.substr(1, text.size() - 2) : text;
}

std::string file_argument(const std::string& command, const std::string& argument) {
    const std::string path = unquoted(argument);
    if (path.empty()) throw Refusal(command + " needs a file's name");
    const char* home = std::getenv("HOME");  // NOLINT(concurrency-mt-unsafe): nothing sets it
    return home != nullptr && path.starts_with("~/") ? home + path.substr(1) : path;
}

// A path such as /etc/hosts opens a message, but /regenrate is a slip.
void refuse_misspelt_command(const std::string& word) {
    const std::vector<std::string> commands = {"/regenerate", "/edit",  "/system", "/set",
                                               "/think",      "/stats", "/save",   "/load",
                                               "/clear",      "/exit",  "/quit",   "/help"};
    const std::string nearest = word.rfind('/') == 0 ? suggestion_for(word, commands) : "";
    if (!nearest.empty() && nearest != word) {
        throw Refusal(unknown_word("command", word, commands) +
                      " To send it as a message, put a space before it.");
    }
}

std::string settings_text(const Model& model, const ReplyOptions& reply) {
    using Sampling = sparkinfer_sampling;
    const Sampling defaults = model.sampling();
    Table rows;
    const auto add = [&]<class Number>(const char* name, Number Sampling::*setting) {
        const bool is_unset = reply.sampling.*setting == static_cast<Number>(SPARKINFER_UNSET);
        const Number value = (is_unset ? defaults : reply.sampling).*setting;
        rows.push_back({name, format("%g", static_cast<double>(value))});
    };
    add("temperature", &Sampling::temperature);
    add("top-k", &Sampling::top_k);
    add("top-p", &Sampling::top_p);
    add("min-p", &Sampling::min_p);
    add("repetition-penalty", &Sampling::repetition_penalty);
    add("penalty-window", &Sampling::penalty_window);
    add("presence-penalty", &Sampling::presence_penalty);
    add("frequency-penalty", &Sampling::frequency_penalty);
    const uint64_t seed = reply.sampling.seed;
    rows.push_back({"seed", seed == SPARKINFER_RANDOM_SEED ? "random" : std::to_string(seed)});
    rows.push_back(
        {"max-tokens", reply.max_tokens == 0 ? "none" : std::to_string(reply.max_tokens)});
    return format_facts(rows);
}

class Session {
public:
    explicit Session(Options options) : options_(std::move(options)) {}

    int run() {
        tell(options_.model.name + " on " + model_.info().device + "\n");
        if (options_.load_file) load(*options_.load_file);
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
            if (error.status() == SPARKINFER_ERROR_CONTEXT_FULL) {
                notice("send a shorter message, or start again with a larger --context");
            }
        } catch (const Refusal& refusal) {
            notice(refusal.what());
        }
        return false;
    }

    void obey(const std::string& line) {
        const auto [command, argument] = split_word(line);
        if (command == "/help" && argument.empty()) {
            print_aside(kHelp);
        } else if (command == "/clear" && argument.empty()) {
            conversation_.clear();
        } else if (command == "/regenerate" && argument.empty()) {
            conversation_.regenerate();
        } else if (command == "/stats" && argument.empty()) {
            print_aside(statistics_text(conversation_.last_reply(), model_.info().context_length));
        } else if (command == "/edit") {
            edit(argument);
        } else if (command == "/system") {
            set_system(argument);
        } else if (command == "/set") {
            set(argument);
        } else if (command == "/think") {
            set_thinking(argument);
        } else if (command == "/save") {
            conversation_.save(file_argument(command, argument));
            tell("Saved.\n");
        } else if (command == "/load") {
            load(file_argument(command, argument));
        } else if (!trimmed(line).empty()) {
            refuse_misspelt_command(command);
            conversation_.say(line);
        }
    }

    void load(const std::string& path) {
        tell(format("Loaded %zu messages.\n", conversation_.load(path)));
    }

    void edit(std::string text) {
        if (text.empty()) {
            if (!reader_.interactive()) throw Refusal("/edit needs the new text");
            text = reader_.read(conversation_.last_user_text()).value_or("");
        }
        if (!trimmed(text).empty()) conversation_.edit(text);
    }

    void set_system(const std::string& argument) {
        if (!argument.empty()) return conversation_.set_system(unquoted(argument));
        print_aside(conversation_.system_text().value_or("There is no system message.") + "\n");
    }

    void set(const std::string& argument) {
        if (argument.empty()) return print_aside(settings_text(model_, options_.reply));
        const auto [name, value] = split_word(argument);
        if (value.empty()) throw Refusal("/set takes a name and a value, as in /set top-k 20");
        Options before = std::exchange(options_, with_setting(options_, name, unquoted(value)));
        try {
            // A setting that the library refuses would make every later turn fail.
            request_.check_settings(model_);
        } catch (...) {
            options_ = std::move(before);
            throw;
        }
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
