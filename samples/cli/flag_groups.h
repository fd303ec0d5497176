// The flags that several commands share. Help shows each heading where its first flag was added, so
// a command adds its everyday flags first. Only command_line.cpp includes this, as CLI11 is slow to
// compile.
#pragma once

#include "flags.h"
#include "options.h"

namespace cli {

inline constexpr uint32_t kMaxTokens = 1 << 28;  // sums of several counts still fit 32 bits
inline constexpr uint32_t kMaxThreads = 1024;

inline constexpr char kEverydayGroup[] = "Options";
inline constexpr char kPromptGroup[] = "Prompt";
inline constexpr char kReplyGroup[] = "Reply";
inline constexpr char kSamplingGroup[] = "Sampling (`info` shows the model's defaults)";

inline void add_path_flag(Flags& flags, const std::string& flag, uint64_t& mask,
                          const std::string& help) {
    flags
        .value(flag, "PATH", help,
               [flag, &mask](const std::string& word) { mask |= choose(flag, word, path_names()); })
        ->delimiter(',')
        ->take_all();
}

inline void add_model_flags(CLI::App& command, ModelOptions& model) {
    sparkinfer_config& config = model.config;
    Flags flags(command, "Model and device");
    flags.number("--context", config.context_length, 0, kMaxTokens,
                 "Tokens of context (default: the model's, as far as memory allows)");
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
    flags.size("--memory", config.memory_budget,
               "The memory to stay within on each device, as 12G");
    flags.choice("--quantize", config.quantize,
                 {{"Q8_0", SPARKINFER_QUANTIZE_Q8_0},
                  {"Q4_K", SPARKINFER_QUANTIZE_Q4_K},
                  {"MQ4V2", SPARKINFER_QUANTIZE_MQ4V2}},
                 "Quantise float matrices while loading");
    flags.choice("--kv", config.kv_type, {{"f16", SPARKINFER_KV_F16}, {"q8", SPARKINFER_KV_Q8}},
                 "The attention cache's type (default f16)");
    flags.value("--draft", "mtp|ngram|MODEL",
                "Guess tokens ahead, for the same text sooner: with the model's MTP head, by "
                "lookup in the context, or with a drafter or smaller model",
                [&model](const std::string& word) {
                    model.config.draft = word == "mtp"     ? SPARKINFER_DRAFT_MTP
                                         : word == "ngram" ? SPARKINFER_DRAFT_NGRAM
                                                           : SPARKINFER_DRAFT_MODEL;
                    model.draft_name = word;
                });
    flags.number("--threads", config.threads, 0, kMaxThreads, "CPU threads (default: all cores)");
}

inline void add_advanced_flags(CLI::App& command, ModelOptions& model) {
    sparkinfer_config& config = model.config;
    Flags flags(command, "Advanced");
    flags.choice("--offload", config.offload,
                 {{"auto", SPARKINFER_OFFLOAD_AUTO}, {"none", SPARKINFER_OFFLOAD_NONE}},
                 "Whether the CPU takes what does not fit on a GPU (default auto)");
    flags.choice(
        "--split", config.split,
        {{"layers", SPARKINFER_SPLIT_LAYERS},
         {"tensor", SPARKINFER_SPLIT_TENSOR},
         {"mpi", SPARKINFER_SPLIT_MPI}},
        "How several devices, or the processes of mpirun, share the model (default layers)");
    flags.number("--rank-timeout", config.rank_timeout_ms, 1, UINT32_MAX,
                 "Milliseconds that an MPI rank waits for the others (default 60000)");
    flags.size("--checkpoints", config.checkpoint_budget,
               "Host memory for a chat's checkpoints of recurrent state (default 512M)");
    flags.choice("--file-access", config.file_access,
                 {{"copy", SPARKINFER_FILE_ACCESS_COPY}, {"map", SPARKINFER_FILE_ACCESS_MAP}},
                 "Copy the host's weights, or map files that will not change (default copy)");
    flags.choice("--kernels", config.kernels,
                 {{"best", SPARKINFER_KERNELS_BEST},
                  {"portable", SPARKINFER_KERNELS_PORTABLE},
                  {"avx2", SPARKINFER_KERNELS_AVX2},
                  {"avx_vnni", SPARKINFER_KERNELS_AVX_VNNI},
                  {"avx512", SPARKINFER_KERNELS_AVX512}},
                 "Which build of the backend's kernels runs (default best)");
    add_path_flag(flags, "--enable", config.enable_paths,
                  "Turn on a kernel path that `info` lists; repeatable");
    add_path_flag(flags, "--disable", config.disable_paths, "Turn one off; repeatable");
    flags.text("--modules", "DIR", model.module_directory,
               "The folder of the GPU modules (default: beside the library)");
    flags.text("--cache", "DIR", model.cache_directory,
               "A folder in which to keep compiled GPU pipelines (default: none)");
}

inline void add_sampling_flags(CLI::App& command, sparkinfer_sampling& sampling) {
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

inline void add_bias(ReplyOptions& reply, const std::string& word) {
    const std::string flag = "--logit-bias";
    const size_t equals = word.find('=');
    if (equals == std::string::npos) {
        throw CLI::ValidationError(flag, "'" + word + "' is not a token id, = and a number");
    }
    const std::string value = word.substr(equals + (word[equals + 1] == '+' ? 2 : 1));
    reply.bias_tokens.push_back(parse_number<int32_t>(flag, word.substr(0, equals), 0, INT32_MAX));
    reply.bias_values.push_back(parse_number<float>(flag, value, -INFINITY, 1e6));
}

inline void add_variable(PromptOptions& prompt, const std::string& word) {
    const size_t equals = word.find('=');
    if (equals == 0 || equals == std::string::npos) {
        throw CLI::ValidationError("--var", "'" + word + "' is not a name, = and a value");
    }
    prompt.variables[word.substr(0, equals)] = word.substr(equals + 1);
}

inline void add_system_flag(CLI::App& command, PromptOptions& prompt) {
    Flags(command, kEverydayGroup).text("--system", "TEXT", prompt.system, "A system message");
}

// The settings that are passed to a chat template.
inline void add_variable_flags(CLI::App& command, PromptOptions& prompt) {
    Flags(command, kEverydayGroup)
        .choice("--think", prompt.think,
                {{"on", SPARKINFER_THINK_ON}, {"off", SPARKINFER_THINK_OFF}},
                "Whether the model reasons first (default: as its template has it)");
    Flags(command, kPromptGroup)
        .value("--var", "NAME=VALUE",
               "Set a template variable, as reasoning_effort=low; repeatable",
               [&prompt](const std::string& word) { add_variable(prompt, word); })
        ->take_all();
}

inline void add_template_flags(CLI::App& command, PromptOptions& prompt) {
    add_variable_flags(command, prompt);
    Flags(command, kPromptGroup)
        .text("--template", "FILE", prompt.template_file,
              "A Jinja chat template to use instead of the model's");
}

inline void add_prompt_flags(CLI::App& command, PromptOptions& prompt) {
    Flags(command, kEverydayGroup).text("--prompt", "TEXT", prompt.text, "One user message");
    add_system_flag(command, prompt);
    Flags flags(command, kPromptGroup);
    flags
        .text("--messages", "FILE", prompt.messages_file,
              "A JSON array of messages in the OpenAI chat shape")
        ->excludes("--prompt", "--system");
    flags.text("--tools", "FILE", prompt.tools_file, "A JSON array of tools in that shape");
    flags.toggle("--continue", prompt.continues, "Go on with the last message, the assistant's")
        ->excludes("--prompt");
    add_template_flags(command, prompt);
    CLI::Option* raw =
        flags.toggle("--raw", prompt.raw, "Take --prompt as it is, without the chat template");
    CLI::Option* prefix = flags.text("--prefix", "TEXT", prompt.prefix,
                                     "A text to complete, without the chat template");
    for (CLI::Option* plain : {raw, prefix}) {
        plain->excludes("--messages", "--system", "--template", "--tools", "--think", "--var",
                        "--continue");
    }
    prefix->excludes("--prompt", "--raw");
    flags.text("--suffix", "TEXT", prompt.suffix, "Fill the gap between --prefix and this text")
        ->needs(prefix);
}

// The settings that name no file, and so can change between replies.
inline void add_reply_flags(CLI::App& command, ReplyOptions& reply) {
    Flags(command, kEverydayGroup)
        .number("--max-tokens", reply.max_tokens, 1, UINT32_MAX,
                "The longest reply (default: until the context is full)");
    Flags flags(command, kReplyGroup);
    flags.texts("--stop", "TEXT", reply.stops, "End the reply before this text");
    flags.number("--think-budget", reply.think_budget, 1, UINT32_MAX,
                 "The most tokens of reasoning (default: no limit)");
    add_sampling_flags(command, reply.sampling);
    Flags(command, kSamplingGroup)
        .value("--logit-bias", "ID=X", "Add to a token's logit, or ban it with -inf; repeatable",
               [&reply](const std::string& word) { add_bias(reply, word); })
        ->delimiter(',')
        ->take_all();
}

inline void add_constraint_flags(CLI::App& command, ReplyOptions& reply) {
    Flags flags(command, kReplyGroup);
    flags.text("--schema", "FILE", reply.schema_file, "A JSON Schema that the answer follows");
    flags
        .text("--regex", "PATTERN", reply.regex,
              "A regular expression that the whole answer matches")
        ->excludes("--schema");
    flags.texts("--choice", "TEXT", reply.choices, "One of the answers allowed")
        ->excludes("--schema", "--regex");
}

}  // namespace cli
