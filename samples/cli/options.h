// What the command line asks for.
#pragma once

#include <sparkinfer.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace cli {

inline constexpr int kExitBadInput = 1;
inline constexpr int kExitBadUsage = 2;
inline constexpr int kExitInterrupted = 130;

struct ModelOptions {
    std::string name = "hf:ibm-granite/granite-4.0-350m";
    sparkinfer_config config{};  // without its pointers, which make_config fills from below
    std::vector<uint32_t> devices;
    std::string module_directory;
    std::string cache_directory;
    std::string draft_name;  // as `name`, if the drafter is a model
};

struct PromptOptions {
    bool is_given() const { return text || messages_file || prefix; }

    std::optional<std::string> text;
    std::optional<std::string> question;  // which follows any piped text
    std::optional<std::string> prefix;
    std::optional<std::string> suffix;
    std::optional<std::string> system;
    std::optional<std::string> messages_file;
    std::optional<std::string> template_file;
    std::optional<std::string> tools_file;
    std::map<std::string, std::string> variables;  // each value is JSON if it parses, else text
    int32_t think = SPARKINFER_THINK_DEFAULT;
    bool continues = false;
    bool raw = false;
    bool ids = false;
};

struct ReplyOptions {
    sparkinfer_sampling sampling{};
    std::vector<std::string> stops;
    uint32_t max_tokens = 0;
    uint32_t think_budget = 0;
    std::vector<int32_t> bias_tokens;
    std::vector<float> bias_values;
    std::optional<uint32_t> top_logprobs;
    std::optional<std::string> schema_file;
    std::optional<std::string> regex;
    std::vector<std::string> choices;
    int32_t tool_choice = SPARKINFER_TOOL_CHOICE_AUTO;
    std::optional<std::string> tool_name;
    bool one_call = false;
    bool drop_oldest = false;
    bool ignore_end = false;
};

struct ServeOptions {
    std::string host = "127.0.0.1";
    uint16_t port = 8080;
    std::string api_key;
    std::vector<std::string> allowed_hosts;
    std::vector<std::string> allowed_origins;
    uint32_t chats = 4;
    uint32_t queue = 64;
    uint32_t timeout_s = 30;
};

struct LogitsOptions {
    std::string tokens_file;
    std::string out_file;
    uint32_t batch = 512;
};

struct BenchOptions {
    sparkinfer_sampling sampling{};
    std::vector<uint32_t> prompts = {512};
    uint32_t generate = 128;
    std::vector<uint32_t> depths = {0};
    std::vector<uint32_t> chats = {1};
    uint32_t total_depth = UINT32_MAX;
    uint32_t repeat = 3;
    std::optional<std::string> schema_file;
    std::optional<std::string> text_file;
    bool verify = false;
    bool stages = false;
    double bandwidth_gb_s = 0;
};

struct Options {
    ModelOptions model;
    PromptOptions prompt;
    ReplyOptions reply;
    ServeOptions serve;
    LogitsOptions logits;
    BenchOptions bench;
    std::optional<std::string> load_file;
    std::optional<std::string> save_file;
    std::string text_file;
    std::string only;  // the self-test's pattern
    uint32_t width = 1;
    bool plan = false;
    bool json = false;
};

}  // namespace cli
