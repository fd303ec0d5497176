// The command line: flags in, one command run, an exit status out.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cmath>

#include "commands.h"
#include "console.h"
#include "flags.h"
#include "library.h"

namespace cli {
namespace {

constexpr uint32_t kMaxTokens = 1 << 28;  // sums of several counts still fit 32 bits
constexpr uint32_t kMaxThreads = 1024, kMaxChats = 4096;

void add_path_flag(Flags& flags, const std::string& flag, uint64_t& mask, const std::string& help) {
    flags
        .value(flag, "PATH", help,
               [flag, &mask](const std::string& word) { mask |= choose(flag, word, path_names()); })
        ->delimiter(',')
        ->take_all();
}

void add_model_flags(CLI::App& command, ModelOptions& model) {
    sparkinfer_config& config = model.config;
    Flags flags(command, "Device and model");
    flags.choice("--backend", config.backend, backend_names(),
                 "Where to run (default auto: a GPU if there is one)");
    flags
        .value("--device", "N",
               "The backend's device, as `devices` numbers them, or several as 0,1",
               [&model](const std::string& word) {
                   model.devices.push_back(parse_number<uint32_t>("--device", word, 0, UINT16_MAX));
               })
        ->delimiter(',')
        ->take_all();
    flags.choice(
        "--split", config.split,
        {{"layers", SPARKINFER_SPLIT_LAYERS},
         {"tensor", SPARKINFER_SPLIT_TENSOR},
         {"mpi", SPARKINFER_SPLIT_MPI}},
        "How several devices, or the processes of mpirun, share the model (default layers)");
    flags.number("--rank-timeout", config.rank_timeout_ms, 1, UINT32_MAX,
                 "Milliseconds that an MPI rank waits for the others (default 60000)");
    flags.choice("--kernels", config.kernels,
                 {{"best", SPARKINFER_KERNELS_BEST},
                  {"portable", SPARKINFER_KERNELS_PORTABLE},
                  {"avx2", SPARKINFER_KERNELS_AVX2},
                  {"avx512", SPARKINFER_KERNELS_AVX512}},
                 "Which build of the backend's kernels runs (default best)");
    flags.text("--modules", "DIR", model.module_directory,
               "The folder of the GPU modules (default: beside the library)");
    flags.text("--cache", "DIR", model.cache_directory,
               "A folder in which to keep compiled GPU pipelines (default: none)");
    flags.number("--threads", config.threads, 0, kMaxThreads, "CPU threads (default: all cores)");
    flags.number("--context", config.context_length, 0, kMaxTokens,
                 "Tokens of context (default: the model's, as far as memory allows)");
    flags.size("--memory", config.memory_budget,
               "The memory to stay within on each device, as 12G");
    flags.choice("--file-access", config.file_access,
                 {{"copy", SPARKINFER_FILE_ACCESS_COPY}, {"map", SPARKINFER_FILE_ACCESS_MAP}},
                 "Copy the host's weights, or map files that will not change (default copy)");
    flags.choice("--offload", config.offload,
                 {{"auto", SPARKINFER_OFFLOAD_AUTO}, {"none", SPARKINFER_OFFLOAD_NONE}},
                 "Whether the CPU takes what does not fit on a GPU (default auto)");
    flags.size("--checkpoints", config.checkpoint_budget,
               "Host memory for a chat's checkpoints of recurrent state (default 512M)");
    flags.choice("--kv", config.kv_type, {{"f16", SPARKINFER_KV_F16}, {"q8", SPARKINFER_KV_Q8}},
                 "The attention cache's type (default f16)");
    flags.choice("--quantize", config.quantize,
                 {{"Q8_0", SPARKINFER_QUANTIZE_Q8_0},
                  {"Q4_K", SPARKINFER_QUANTIZE_Q4_K},
                  {"MQ4V2", SPARKINFER_QUANTIZE_MQ4V2}},
                 "Quantise float matrices while loading");
    flags.value("--draft", "mtp|ngram|MODEL",
                "Guess tokens ahead, for the same text sooner: with the model's MTP head, by "
                "lookup in the context, or with a drafter or smaller model",
                [&model](const std::string& word) {
                    model.config.draft = word == "mtp"     ? SPARKINFER_DRAFT_MTP
                                         : word == "ngram" ? SPARKINFER_DRAFT_NGRAM
                                                           : SPARKINFER_DRAFT_MODEL;
                    model.draft_name = word;
                });
    add_path_flag(flags, "--enable", config.enable_paths,
                  "Turn on a kernel path that `info` lists; repeatable");
    add_path_flag(flags, "--disable", config.disable_paths, "Turn one off; repeatable");
}

constexpr char kSamplingGroup[] = "Sampling (`info` shows the model's defaults)";

void add_sampling_flags(CLI::App& command, sparkinfer_sampling& sampling) {
    Flags flags(command, kSamplingGroup);
    flags.number("--temperature", sampling.temperature, 0, 1000,
                 sampling.temperature == 0 ? "0, the default here, takes the likeliest token"
                                           : "0 takes the likeliest token");
    flags.number("--top-k", sampling.top_k, 0, UINT32_MAX, "Keep the N likeliest tokens; 0 is off");
    flags.number("--top-p", sampling.top_p, 0, 1, "Keep this much probability; 1 is off");
    flags.number("--min-p", sampling.min_p, 0, 1, "Drop tokens below this share of the likeliest");
    flags.number("--repetition-penalty", sampling.repetition_penalty, 0, 1000,
                 "Scale down recent tokens' logits; 1 is off");
    flags.number("--penalty-window", sampling.penalty_window, 0, kMaxTokens,
                 "How many tokens count as recent");
    flags.number("--presence-penalty", sampling.presence_penalty, -1000, 1000,
                 "Subtract from each token that the reply has used");
    flags.number("--frequency-penalty", sampling.frequency_penalty, -1000, 1000,
                 "Subtract from it again for each use");
    flags.number("--seed", sampling.seed, 0, UINT64_MAX,
                 "Makes sampling repeatable (default: random)");
}

void add_bias(ReplyOptions& reply, const std::string& word) {
    const std::string flag = "--logit-bias";
    const size_t equals = word.find('=');
    if (equals == std::string::npos) {
        throw CLI::ValidationError(flag, "'" + word + "' is not a token id, = and a number");
    }
    const std::string value = word.substr(equals + (word[equals + 1] == '+' ? 2 : 1));
    reply.bias_tokens.push_back(parse_number<int32_t>(flag, word.substr(0, equals), 0, INT32_MAX));
    reply.bias_values.push_back(parse_number<float>(flag, value, -INFINITY, 1e6));
}

void add_reply_flags(CLI::App& command, ReplyOptions& reply) {
    Flags flags(command, "Options");
    flags.number("--max-tokens", reply.max_tokens, 1, UINT32_MAX,
                 "The longest reply (default: until the context is full)");
    flags
        .value("--stop", "TEXT", "End the reply before this text; repeatable",
               [&reply](const std::string& word) { reply.stops.push_back(word); })
        ->take_all();
    flags.number("--think-budget", reply.think_budget, 1, UINT32_MAX,
                 "The most tokens of reasoning (default: no limit)");
    flags.text("--schema", "FILE", reply.schema_file, "A JSON Schema that the answer follows");
    add_sampling_flags(command, reply.sampling);
    Flags(command, kSamplingGroup)
        .value("--logit-bias", "ID=X", "Add to a token's logit, or ban it with -inf; repeatable",
               [&reply](const std::string& word) { add_bias(reply, word); })
        ->delimiter(',')
        ->take_all();
}

void add_run_flags(CLI::App& command, Options& options) {
    ReplyOptions& reply = options.reply;
    Flags flags(command, "Options");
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
        .text("--load", "FILE", options.load_file,
              "Start from a saved chat; --prompt is added to its messages")
        ->excludes("--system");
    flags.text("--save", "FILE", options.save_file, "Save the chat after the reply");
    flags.toggle("--json", options.json, "Print one JSON event a line");
    flags
        .value("--logprobs", "N", "Give each token's log-probability, with N alternatives",
               [&reply](const std::string& word) {
                   reply.top_logprobs =
                       parse_number<uint32_t>("--logprobs", word, 0, SPARKINFER_MAX_TOP_LOGPROBS);
               })
        ->needs("--json");
}

void add_template_flags(Flags& flags, PromptOptions& prompt) {
    flags.text("--system", "TEXT", prompt.system, "A system message");
    flags.text("--template", "FILE", prompt.template_file,
               "A Jinja chat template to use instead of the model's");
    flags.choice("--think", prompt.think,
                 {{"on", SPARKINFER_THINK_ON}, {"off", SPARKINFER_THINK_OFF}},
                 "Whether the model reasons first (default: as its template has it)");
}

void add_prompt_flags(CLI::App& command, PromptOptions& prompt) {
    Flags flags(command, "Options");
    flags.text("--prompt", "TEXT", prompt.text, "One user message");
    CLI::Option* messages = flags.text("--messages", "FILE", prompt.messages_file,
                                       "A JSON array of messages in the OpenAI chat shape");
    flags.text("--tools", "FILE", prompt.tools_file, "A JSON array of tools in that shape");
    add_template_flags(flags, prompt);
    messages->excludes("--prompt", "--system");
    flags.toggle("--raw", prompt.raw, "Take --prompt as it is, without the chat template")
        ->excludes("--messages", "--system", "--template", "--tools", "--think");
    command.callback([&prompt] {
        if (!prompt.text && !prompt.messages_file) {
            throw CLI::RequiredError("--prompt or --messages");
        }
    });
}

void add_bench_flags(CLI::App& command, Options& options) {
    BenchOptions& bench = options.bench;
    Flags flags(command, "Options");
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
                "A GGUF or HFQ file, a Hugging Face folder or hf:owner/repo[/file]";
            if (model == ModelArgument::kOptional) {
                model_help += "\n(default " + options.model.name + ")";
            }
            Flags(command, "Options")
                .text("MODEL", "", options.model.name, model_help)
                ->required(model == ModelArgument::kRequired);
        }
        return command;
    };
    using enum ModelArgument;

    CLI::App& chat = add("chat", chat_command, kOptional, "Chat with a model");
    Flags chat_flags(chat, "Options");
    add_template_flags(chat_flags, options.prompt);
    add_reply_flags(chat, options.reply);

    CLI::App& run = add("run", run_command, kRequired, "Stream one reply");
    add_prompt_flags(run, options.prompt);
    add_reply_flags(run, options.reply);
    add_run_flags(run, options);

    CLI::App& prompt = add("prompt", prompt_command, kRequired, "Print the rendered prompt");
    add_prompt_flags(prompt, options.prompt);
    Flags(prompt, "Options").toggle("--ids", options.prompt.ids, "Print its token ids instead");

    Flags(add("tokenize", tokenize_command, kRequired, "Print a file's token ids"), "Options")
        .text("--file", "FILE", options.text_file, "UTF-8 text, taken byte for byte")
        ->required();

    Flags logits(add("logits", logits_command, kRequired, "Write each token's logits"), "Options");
    logits.text("--tokens", "FILE", options.logits.tokens_file, "Token ids, as text")->required();
    logits.text("--out", "FILE", options.logits.out_file, "One row of little-endian f32 per token")
        ->required();
    logits.number("--batch", options.logits.batch, 1, kMaxTokens,
                  with_default("Tokens per forward pass", options.logits.batch));

    CLI::App& bench = add("bench", bench_command, kRequired, "Measure prefill and decode speed");
    add_bench_flags(bench, options);

    CLI::App& info =
        add("info", info_command, kRequired, "Show a model's facts, memory and kernels");
    Flags info_flags(info, "Options");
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
    Flags(selftest, "Options")
        .text("--only", "PATTERN", options.only,
              "Run only the checks whose names match this regular expression");

    for (CLI::App* command : {&bench, &info, &devices}) {
        Flags(*command, "Options").toggle("--json", options.json, "Print JSON");
    }
    for (CLI::App* command : app.get_subcommands({})) add_model_flags(*command, options.model);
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
    app.require_subcommand(0, 1);
    int (*command)(const Options&) = nullptr;
    add_commands(app, options, command);
    try {
        app.parse(argc, argv);
    } catch (const CLI::Success& help_or_version) {
        return app.exit(help_or_version);
    } catch (const CLI::ParseError& error) {
        const auto parsed = app.get_subcommands();
        notice(error.what());
        std::cerr << "See `sparkinfer " << (parsed.empty() ? "" : parsed[0]->get_name() + " ")
                  << "--help`.\n";
        return kExitBadUsage;
    }
    if (!command) {
        std::cerr << app.help();
        return kExitBadUsage;
    }
    return command(options);
}

}  // namespace
}  // namespace cli

int main(int argc, char** argv) {
    try {
        return cli::parse_and_run(argc, argv);
    } catch (const cli::LibraryError& error) {
        if (error.status == SPARKINFER_ERROR_RANK_FINISHED) return 0;
        cli::notice(error.what());
    } catch (const std::bad_alloc&) {
        cli::notice("out of memory");
    } catch (const std::exception& error) {
        cli::notice(error.what());
    }
    return cli::kExitBadInput;
}
