#include "serve/task.h"

#include <charconv>
#include <cmath>

namespace cli::serve {
namespace {

// In OpenAI's API this bias bans a token.
constexpr double kMostBias = 100;

void read_sampling(Fields& body, sparkinfer_sampling& sampling) {
    const auto read = [&](const char* key, float& setting, double least, double most) {
        setting = static_cast<float>(body.number(key, least, most).value_or(setting));
    };
    read("temperature", sampling.temperature, 0, 1000);
    read("top_p", sampling.top_p, 0, 1);
    read("min_p", sampling.min_p, 0, 1);
    read("repetition_penalty", sampling.repetition_penalty, 0, 1000);
    read("presence_penalty", sampling.presence_penalty, -1000, 1000);
    read("frequency_penalty", sampling.frequency_penalty, -1000, 1000);
    sampling.top_k = body.integer("top_k", 0, INT32_MAX).value_or(sampling.top_k);
    if (const auto seed = body.integer("seed", INT64_MIN, INT64_MAX)) sampling.seed = *seed;
}

void read_bias(Fields bias, ReplyOptions& reply) {
    reply.bias_tokens.clear();
    reply.bias_values.clear();
    for (const auto& member : bias.json().items()) {
        const std::string& key = member.key();
        int32_t token = 0;
        const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
        if (error != std::errc() || *end != '\0') bias.refuse(key, "is not a token's id");
        const double value = bias.number(key.c_str(), -kMostBias, kMostBias).value_or(0);
        reply.bias_tokens.push_back(token);
        reply.bias_values.push_back(value == -kMostBias ? -INFINITY : static_cast<float>(value));
    }
}

std::vector<std::string> strings_in(const Json& value, Fields& body, const char* key) {
    std::vector<std::string> strings;
    for (const Json& item : value) {  // a string is its own one item
        if (!item.is_string() || value.is_object()) body.refuse(key, "must be one or more strings");
        strings.push_back(item.get<std::string>());
    }
    return strings;
}

void read_tool_choice(Fields& body, ReplyOptions& reply) {
    const Json* given = body.any("tool_choice");
    if (given && given->is_object()) {
        Fields choice = body.required_object("tool_choice");
        choice.word("type", {"function"});
        // Chat completions wrap the name, and responses do not.
        std::optional<Fields> function = choice.object("function");
        reply.tool_name = (function ? *function : choice).required_text("name");
        return choice.finish();
    }
    const auto word = body.word("tool_choice", {"auto", "none", "required"});
    if (word == "none") reply.tool_choice = SPARKINFER_TOOL_CHOICE_NONE;
    if (word == "required") reply.tool_choice = SPARKINFER_TOOL_CHOICE_REQUIRED;
}

void set_thinking(PromptOptions& prompt, bool is_on) {
    prompt.think = is_on ? SPARKINFER_THINK_ON : SPARKINFER_THINK_OFF;
    // The server's --var may have set a default that would contradict it.
    prompt.variables.erase("enable_thinking");
}

void read_template_variables(const Json& variables, PromptOptions& prompt) {
    for (const auto& member : variables.items()) {
        if (member.key() == "enable_thinking" && member.value().is_boolean()) {
            set_thinking(prompt, member.value() == true);
        } else {
            prompt.variables[member.key()] = dump(member.value());
        }
    }
}

}  // namespace

void read_common_fields(Fields& body, Task& task) {
    ReplyOptions& reply = task.options.reply;
    read_sampling(body, reply.sampling);
    if (const auto bias = body.object("logit_bias")) read_bias(*bias, reply);
    if (const Json* stops = body.any("stop")) reply.stops = strings_in(*stops, body, "stop");
    if (const Json* choices = body.any("choices")) {
        reply.choices = strings_in(*choices, body, "choices");
        if (reply.choices.empty()) body.refuse("choices", "is empty");
    }
    reply.regex = body.text("regex");
    reply.ignore_end = body.flag("ignore_eos").value_or(false);
    task.stream = body.flag("stream").value_or(false);
    body.only("n", 1);
    // There is one model, nothing is billed or stored, and prompts are cached without being asked.
    body.ignore({"model", "user", "safety_identifier", "metadata", "service_tier", "store",
                 "prompt_cache_key", "prompt_cache_retention"});
}

void read_token_limit(Fields& body, const char* key, Task& task) {
    uint32_t& limit = task.options.reply.max_tokens;
    limit = body.integer(key, 1, UINT32_MAX).value_or(limit);
}

bool read_stream_options(Fields& body) {
    std::optional<Fields> options = body.object("stream_options");
    if (!options) return false;
    const bool has_usage = options->flag("include_usage").value_or(false);
    options->ignore({"include_obfuscation"});
    options->finish();
    return has_usage;
}

void read_conversation(Fields& body, const Json& messages, const Json& tools, Task& task) {
    task.texts.messages_json = dump(messages);
    if (!tools.empty()) task.texts.tools_json = dump(tools);
    task.outline.add(task.texts.tools_json.value_or(""), /*is_common=*/true);
    bool is_opening = true;
    for (const Json& message : messages) {
        const Json role = message.is_object() ? message.value("role", Json()) : Json();
        is_opening = is_opening && (role == "system" || role == "developer");
        task.outline.add(dump(message), is_opening);
    }
    read_tool_choice(body, task.options.reply);
    task.options.reply.one_call = !body.flag("parallel_tool_calls").value_or(true);
    PromptOptions& prompt = task.options.prompt;
    if (const auto variables = body.object("chat_template_kwargs")) {
        read_template_variables(variables->json(), prompt);
    }
    prompt.continues = body.flag("continue_final_message").value_or(false);
}

void read_reasoning_effort(Fields& fields, const char* key, Task& task) {
    const std::optional<std::string> effort = fields.text(key);
    if (!effort) return;
    PromptOptions& prompt = task.options.prompt;
    set_thinking(prompt, effort != "none");
    if (effort != "none" && task.has_efforts) prompt.variables["reasoning_effort"] = dump(*effort);
}

void read_response_format(Fields format, Task& task) {
    format.required_text("type");
    const auto type = format.word("type", {"text", "json_object", "json_schema"});
    if (type == "json_object") task.texts.schema_json = R"({"type": "object"})";
    if (type == "json_schema") {
        // Chat completions wrap these fields, and responses do not.
        std::optional<Fields> wrapped = format.object("json_schema");
        Fields& details = wrapped ? *wrapped : format;
        task.texts.schema_json = dump(details.required_object("schema").json());
        details.ignore({"name", "description", "strict"});  // a schema is always enforced
        details.finish();
    }
    format.finish();
}

}  // namespace cli::serve
