#include "command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "commands.h"
#include "console.h"
#include "flag_groups.h"
#include "suggestion.h"

namespace cli {
namespace {

constexpr uint32_t kMaxChats = 4096;

void add_chat_flags(CLI::App& command, Options& options) {
    add_system_flag(command, options.prompt);
    Flags(command, kEverydayGroup)
        .text("--load", "FILE", options.load_file, "Go on with a saved chat")
        ->excludes("--system");
    add_template_flags(command, options.prompt);
    add_constraint_flags(command, options.reply);
    add_reply_flags(command, options.reply);
}

void add_run_flags(CLI::App& command, Options& options) {
    ReplyOptions& reply = options.reply;
    add_prompt_flags(command, options.prompt);
    add_constraint_flags(command, reply);
    add_reply_flags(command, reply);

    Flags everyday(command, kEverydayGroup);
    everyday
        .text("QUESTION", "", options.prompt.question,
              "A user message, which follows any piped text")
        ->excludes("--prompt", "--messages", "--prefix", "--continue");
    everyday.toggle("--json", options.json, "Print one JSON event a line");
    everyday
        .text("--load", "FILE", options.load_file,
              "Start from a saved chat, and add the message to it")
        ->excludes("--system", "--prefix");
    everyday.text("--save", "FILE", options.save_file, "Save the chat after the reply");

    Flags flags(command, kReplyGroup);
    flags.choice("--tool-choice", reply.tool_choice,
                 {{"auto", SPARKINFER_TOOL_CHOICE_AUTO},
                  {"none", SPARKINFER_TOOL_CHOICE_NONE},
                  {"required", SPARKINFER_TOOL_CHOICE_REQUIRED}},
                 "Whether the reply may, may not or must call a tool (default auto)");
    flags.text("--tool", "NAME", reply.tool_name, "The tool that the reply must call")
        ->excludes("--tool-choice");
    flags.toggle("--drop-oldest", reply.drop_oldest,
                 "Leave out the oldest turns if the context is too small");
    flags
        .value("--logprobs", "N", "Give each token's log-probability, with N alternatives",
               [&reply](const std::string& word) {
                   reply.top_logprobs =
                       parse_number<uint32_t>("--logprobs", word, 0, SPARKINFER_MAX_TOP_LOGPROBS);
               })
        ->needs("--json");
}

void add_serve_flags(CLI::App& command, Options& options) {
    ServeOptions& serve = options.serve;
    Flags flags(command, kEverydayGroup);
    flags.number("--port", serve.port, 0, UINT16_MAX,
                 with_default("The port; 0 takes a free one", serve.port));
    flags.number("--chats", serve.chats, 1, kMaxChats,
                 with_default("Replies that run together, each with its own memory", serve.chats));
    Flags access(command, "Access");
    access.text(
        "--host", "ADDRESS", serve.host,
        with_default("Where to listen; any but a loopback address needs a key", serve.host));
    access
        .text("--api-key", "KEY", serve.api_key,
              "The key that clients must send (default: $SPARKINFER_API_KEY)")
        ->envname("SPARKINFER_API_KEY");
    access.texts("--allow-host", "NAME", serve.allowed_hosts,
                 "A name that clients use for this server");
    access.texts("--allow-origin", "ORIGIN", serve.allowed_origins,
                 "Let in web pages from there, as http://localhost:3000");
    access.number("--queue", serve.queue, 0, kMaxChats,
                  with_default("Requests that may wait for a chat", serve.queue));
    access.number("--timeout", serve.timeout_s, 1, 3600,
                  with_default("Seconds that a client may idle, send or stall", serve.timeout_s));
    add_template_flags(command, options.prompt);
    add_reply_flags(command, options.reply);
    command.callback([&options] { options.model.config.chats = options.serve.chats; });
}

void add_bench_flags(CLI::App& command, Options& options) {
    BenchOptions& bench = options.bench;
    Flags flags(command, kEverydayGroup);
    flags.numbers("--prompt", bench.prompts, 0, kMaxTokens,
                  with_default("Tokens of prefill to time; 0 skips it", bench.prompts[0]));
    flags.number("--generate", bench.generate, 0, kMaxTokens,
                 with_default("Decode steps to time; 0 skips them", bench.generate));
    flags.numbers("--depth", bench.depths, 0, kMaxTokens, "Untimed tokens before each timed part");
    flags.numbers("--chats", bench.chats, 1, kMaxChats, "Chats that decode together (default 1)");
    flags.number("--total-depth", bench.total_depth, 0, UINT32_MAX,
                 "Skip the decode of chats whose depths add up to more tokens than this");
    flags.number("--width", options.model.config.draft_width, 1, 16,
                 "Rows of each speculative round, with --draft (default: it adapts)");
    flags.number("--repeat", bench.repeat, 1, kMaxTokens,
                 with_default("Runs to take the median of", bench.repeat));
    flags.text("--schema", "FILE", bench.schema_file, "Decode under this JSON Schema");
    flags
        .text("--text", "FILE", bench.text_file,
              "Time the reply to this user message, up to its end or --generate")
        ->excludes("--depth", "--schema");
    flags.toggle("--verify", bench.verify,
                 "Fail unless each timed chat's text is what it gives alone");
    flags.toggle("--stages", bench.stages, "Also time each stage of a pass");
    flags
        .number("--bandwidth", bench.bandwidth_gb_s, 0, 1e6,
                "The device's GB/s, for each stage's share of it")
        ->needs("--stages");
    add_sampling_flags(command, bench.sampling);
    command.callback([&bench] {
        if (std::ranges::max(bench.prompts) == 0 && bench.generate == 0) {
            throw CLI::ValidationError("--prompt 0 with --generate 0 leaves nothing to time");
        }
        if (bench.generate == 0 && (bench.verify || bench.schema_file)) {
            throw CLI::ValidationError(
                "--schema and --verify need decode steps, but --generate is 0");
        }
    });
}

enum class ModelArgument { kNone, kOptional, kRequired };

void add_commands(CLI::App& app, Options& options, int (*&chosen)(const Options&)) {
    const auto add = [&](const char* name, int (*run)(const Options&), ModelArgument model,
                         const char* help) -> CLI::App& {
        CLI::App& command = *app.add_subcommand(name, help);
        command.preparse_callback([&chosen, run](size_t) { chosen = run; });
        if (model != ModelArgument::kNone) {
            std::string model_help =
                "A file, a folder, hf:owner/repo[:Q4_K_M], a URL on the hub, or ollama:name";
            if (model == ModelArgument::kOptional) {
                model_help += "\n(default " + options.model.name + ")";
            }
            Flags(command, kEverydayGroup)
                .text("MODEL", "", options.model.name, model_help)
                ->required(model == ModelArgument::kRequired);
        }
        return command;
    };
    using enum ModelArgument;

    add_chat_flags(add("chat", chat_command, kOptional, "Chat with a model"), options);
    add_run_flags(add("run", run_command, kRequired, "Stream one reply"), options);
    add_serve_flags(add("serve", serve_command, kRequired, "Serve OpenAI's API"), options);

    CLI::App& prompt = add("prompt", prompt_command, kRequired, "Print the rendered prompt");
    add_prompt_flags(prompt, options.prompt);
    Flags(prompt, kEverydayGroup)
        .toggle("--ids", options.prompt.ids, "Print its token ids instead");
    prompt.callback([&options] {
        if (!options.prompt.is_given()) throw CLI::RequiredError("--prompt or --messages");
    });

    Flags(add("tokenize", tokenize_command, kRequired, "Print a file's token ids"), kEverydayGroup)
        .text("--file", "FILE", options.text_file, "UTF-8 text, taken byte for byte")
        ->required();

    Flags logits(add("logits", logits_command, kRequired, "Write each token's logits"),
                 kEverydayGroup);
    logits.text("--tokens", "FILE", options.logits.tokens_file, "Token ids, as text")->required();
    logits.text("--out", "FILE", options.logits.out_file, "One row of little-endian f32 per token")
        ->required();
    logits.number("--batch", options.logits.batch, 1, kMaxTokens,
                  with_default("Tokens per forward pass", options.logits.batch));

    CLI::App& bench = add("bench", bench_command, kRequired, "Measure prefill and decode speed");
    add_bench_flags(bench, options);

    CLI::App& info =
        add("info", info_command, kRequired, "Show a model's facts, memory and kernels");
    Flags info_flags(info, kEverydayGroup);
    info_flags.number("--width", options.width, 1, kMaxTokens,
                      "Rows of the pass to show (default 1)");
    info_flags.number("--chats", options.model.config.chats, 1, kMaxChats,
                      "Chats to plan memory for (default 1)");
    info_flags.toggle("--plan", options.plan, "Only say whether it fits, without loading it")
        ->excludes("--width");

    CLI::App& devices =
        add("devices", devices_command, kNone, "List the devices, and why a backend has none");
    CLI::App& selftest = add("selftest", selftest_command, kNone,
                             "Check every op on a device against the reference");
    Flags(selftest, kEverydayGroup)
        .text("--only", "PATTERN", options.only,
              "Run only the checks whose names match this regular expression");

    for (CLI::App* command : {&bench, &info, &devices}) {
        Flags(*command, kEverydayGroup).toggle("--json", options.json, "Print JSON");
    }
    for (CLI::App* command : app.get_subcommands({})) {
        add_model_flags(*command, options.model);
        add_advanced_flags(*command, options.model);
    }
}

// CLI11's own help buries each flag under a list of those that it excludes.
class PlainHelp : public CLI::Formatter {
    std::string make_option_opts(const CLI::Option* flag) const override {
        return flag->get_type_size() == 0 ? "" : " " + flag->get_type_name();
    }
};

std::vector<std::string> flag_names(const CLI::App& command, const std::string& prefix) {
    std::vector<std::string> names;
    for (const CLI::Option* flag : command.get_options()) {
        for (const std::string& name : flag->get_lnames()) names.push_back(prefix + name);
    }
    return names;
}

// An unknown word is named first, because other errors may only follow from it.
int refuse_usage(const CLI::App& app, std::string reason) {
    const auto parsed = app.get_subcommands();
    const std::vector<std::string> unknown = app.remaining(/*recurse=*/true);
    const std::string word = unknown.empty() ? "" : unknown[0].substr(0, unknown[0].find('='));
    if (word.starts_with('-') && word != "--") {
        reason = unknown_word("flag", word, flag_names(parsed.empty() ? app : *parsed[0], "--"));
    } else if (!word.empty() && parsed.empty()) {
        std::vector<std::string> names;
        for (const CLI::App* command : app.get_subcommands({}))
            names.push_back(command->get_name());
        reason = unknown_word("command", word, names);
    }
    notice(reason);
    std::cerr << "See `sparkinfer " << (parsed.empty() ? "" : parsed[0]->get_name() + " ")
              << "--help`.\n";
    return kExitBadUsage;
}

}  // namespace

Options with_setting(Options options, std::string name, const std::string& value) {
    std::ranges::replace(name, '_', '-');
    if (name == "stop") options.reply.stops.clear();
    if (name == "logit-bias") {
        options.reply.bias_tokens.clear();
        options.reply.bias_values.clear();
    }
    if (value.empty() && (name == "stop" || name == "logit-bias")) return options;
    CLI::App settings;
    settings.set_help_flag();
    add_variable_flags(settings, options.prompt);
    add_reply_flags(settings, options.reply);
    const std::vector<std::string> names = flag_names(settings, "");
    if (std::ranges::count(names, name) == 0) throw Refusal(unknown_word("setting", name, names));
    try {
        settings.parse(std::vector{value, "--" + name});  // it takes them from the back
    } catch (const CLI::ParseError& error) {
        throw Refusal(error.what());
    }
    return options;
}

int parse_and_run(int argc, char** argv) {
    Options options;
    sparkinfer_config_init(&options.model.config, sizeof options.model.config);
    sparkinfer_sampling_init(&options.reply.sampling, sizeof options.reply.sampling);
    options.bench.sampling = options.reply.sampling;
    options.bench.sampling.temperature = 0;
    options.bench.sampling.repetition_penalty = 1;
    options.bench.sampling.presence_penalty = options.bench.sampling.frequency_penalty = 0;

    CLI::App app("Runs language models with libsparkinfer.", "sparkinfer");
    app.set_version_flag("--version", "sparkinfer " + library_version());
    app.formatter(std::make_shared<PlainHelp>());
    app.require_subcommand(0, 1);
    int (*command)(const Options&) = nullptr;
    add_commands(app, options, command);
    try {
        app.parse(argc, argv);
        if (command) return command(options);
    } catch (const CLI::Success& help_or_version) {
        return app.exit(help_or_version);
    } catch (const CLI::ParseError& error) {
        return refuse_usage(app, error.what());
    } catch (const UsageError& error) {
        return refuse_usage(app, error.what());
    }
    std::cerr << app.help();
    return kExitBadUsage;
}

}  // namespace cli
