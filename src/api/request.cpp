#include "api/boundary.h"
#include "api/inputs.h"
#include "chat/fitted_prompt.h"

namespace sparkinfer::api {
namespace {

constexpr sparkinfer_message kDefaultMessage = {.size = sizeof(sparkinfer_message),
                                                .reserved = 0,
                                                .role = "user",
                                                .role_length = SPARKINFER_NUL_TERMINATED,
                                                .content = nullptr,
                                                .content_length = SPARKINFER_NUL_TERMINATED};

constexpr sparkinfer_request default_request() {
    sparkinfer_request request{};
    request.messages_json_length = SPARKINFER_NUL_TERMINATED;
    request.raw_text_length = SPARKINFER_NUL_TERMINATED;
    request.tools_json_length = SPARKINFER_NUL_TERMINATED;
    request.chat_template_length = SPARKINFER_NUL_TERMINATED;
    request.schema_json_length = SPARKINFER_NUL_TERMINATED;
    request.tool_name_length = SPARKINFER_NUL_TERMINATED;
    request.variables_json_length = SPARKINFER_NUL_TERMINATED;
    request.prefix_length = SPARKINFER_NUL_TERMINATED;
    request.suffix_length = SPARKINFER_NUL_TERMINATED;
    request.regex_length = SPARKINFER_NUL_TERMINATED;
    return request;
}

static_assert(SPARKINFER_MAX_TOP_LOGPROBS == kMostTopLogprobs);

sparkinfer_request read_request(const sparkinfer_request* given) {
    const sparkinfer_request request = read_struct(given, default_request(), "request");
    require_known_flags(request.flags,
                        SPARKINFER_REQUEST_IGNORE_END | SPARKINFER_REQUEST_NO_REUSE |
                            SPARKINFER_REQUEST_LOGPROBS | SPARKINFER_REQUEST_DROP_OLDEST |
                            SPARKINFER_REQUEST_WARM_ONLY | SPARKINFER_REQUEST_CONTINUE |
                            SPARKINFER_REQUEST_ONE_CALL,
                        "request flags");
    return request;
}

bool has_flag(const sparkinfer_request& request, uint32_t flag) {
    return (request.flags & flag) != 0;
}

std::optional<std::string_view> optional_text(const char* text, uint64_t length, const char* name) {
    if (text == nullptr) return std::nullopt;
    return text_argument(text, length, name);
}

// `lengths` is null if all the texts are NUL-terminated.
std::vector<std::string> read_texts(std::span<const char* const> texts, const uint64_t* lengths,
                                    std::string_view name) {
    std::vector<std::string> copies;
    for (size_t i = 0; i < texts.size(); ++i) {
        const uint64_t length = lengths != nullptr ? lengths[i] : SPARKINFER_NUL_TERMINATED;
        copies.emplace_back(text_argument(texts[i], length, concat(name, " ", i).c_str()));
    }
    return copies;
}

AnswerDemands read_demands(const sparkinfer_request& request) {
    AnswerDemands demands;
    demands.schema_json =
        optional_text(request.schema_json, request.schema_json_length, "the schema's JSON");
    demands.regex = optional_text(request.regex, request.regex_length, "the regular expression");
    demands.choices =
        read_texts(array_argument(request.choices, request.choice_count, "request.choices"),
                   request.choice_lengths, "choice");
    demands.tool_name = optional_text(request.tool_name, request.tool_name_length, "tool_name");
    if (request.choices != nullptr && demands.choices.empty()) {
        fail(SI_INVALID_ARGUMENT, "the list of choices is empty");
    }
    const std::array given = {demands.schema_json.has_value(), demands.regex.has_value(),
                              !demands.choices.empty()};
    if (std::ranges::count(given, true) > 1) {
        fail(SI_INVALID_ARGUMENT,
             "a request takes only one of a schema, a regular expression and choices");
    }
    return demands;
}

std::vector<Message> read_messages(const sparkinfer_request& request) {
    std::vector<Message> messages;
    if (array_argument(request.messages, request.message_count, "request.messages").empty()) {
        return messages;
    }
    const uint32_t stride = request.messages->size;
    const auto* bytes = reinterpret_cast<const unsigned char*>(request.messages);
    for (uint64_t i = 0; i < request.message_count; ++i) {
        const std::string name = concat("messages[", i, "]");
        const auto* given = reinterpret_cast<const sparkinfer_message*>(bytes + i * stride);
        if (given->size != stride) {
            fail(SI_INVALID_ARGUMENT, name, ".size is ", given->size, ", but the first is ",
                 stride);
        }
        const sparkinfer_message message = read_struct(given, kDefaultMessage, name.c_str());
        messages.push_back(
            {text_argument(message.role, message.role_length, (name + ".role").c_str()),
             text_argument(message.content, message.content_length, (name + ".content").c_str())});
    }
    return messages;
}

Prompt read_conversation(const sparkinfer_request& request, const Tokenizer& tokenizer,
                         const Engine* engine) {
    Conversation conversation =
        request.messages_json != nullptr
            ? Conversation::from_json(text_argument(
                  request.messages_json, request.messages_json_length, "the messages' JSON"))
            : Conversation::from_messages(read_messages(request));
    if (request.tools_json != nullptr) {
        conversation.set_tools(
            text_argument(request.tools_json, request.tools_json_length, "the tools' JSON"));
    }
    PromptOptions options{
        .think = enum_argument(request.think, Think::kOff, "think setting"),
        .tool_choice = enum_argument(request.tool_choice, ToolChoice::kRequired, "tool choice"),
        .chat_template =
            optional_text(request.chat_template, request.chat_template_length, "the chat template"),
        .continues = has_flag(request, SPARKINFER_REQUEST_CONTINUE)};
    if (request.variables_json != nullptr) {
        options.variables = read_variables(text_argument(
            request.variables_json, request.variables_json_length, "the variables' JSON"));
    }
    if (has_flag(request, SPARKINFER_REQUEST_WARM_ONLY) && conversation.has_only_instructions()) {
        return build_opening_prompt(tokenizer, conversation, options);
    }
    if (!has_flag(request, SPARKINFER_REQUEST_DROP_OLDEST)) {
        return build_prompt(tokenizer, conversation, options);
    }
    if (engine == nullptr) {
        fail(SI_INVALID_ARGUMENT,
             "turns cannot be dropped for a model that has only a vocabulary, and so no context");
    }
    return build_fitted_prompt(tokenizer, conversation, options, engine->context_length(),
                               request.max_tokens);
}

Prompt read_raw_prompt(const sparkinfer_request& request, const Tokenizer& tokenizer) {
    if (request.tools_json != nullptr || request.chat_template != nullptr ||
        request.variables_json != nullptr || request.think != SPARKINFER_THINK_DEFAULT ||
        request.think_budget != 0 || request.tool_choice != SPARKINFER_TOOL_CHOICE_AUTO) {
        fail(SI_INVALID_ARGUMENT,
             "a raw prompt takes no tools, template, variables or think setting");
    }
    if (has_flag(request, SPARKINFER_REQUEST_DROP_OLDEST)) {
        fail(SI_INVALID_ARGUMENT, "a raw prompt has no turns to drop");
    }
    if (has_flag(request, SPARKINFER_REQUEST_CONTINUE)) {
        fail(SI_INVALID_ARGUMENT, "a raw prompt has no message to continue");
    }
    if (request.prefix != nullptr) {
        return build_completion_prompt(
            tokenizer, text_argument(request.prefix, request.prefix_length, "the prefix"),
            optional_text(request.suffix, request.suffix_length, "the suffix"));
    }
    Prompt prompt;
    if (request.raw_text != nullptr) {
        prompt.text = text_argument(request.raw_text, request.raw_text_length, "the raw text");
        prompt.tokens = tokenizer.encode(prompt.text, {.add_bos = true, .parse_control = true});
    } else {
        const auto tokens =
            array_argument(request.raw_tokens, request.raw_token_count, "request.raw_tokens");
        prompt.tokens.assign(tokens.begin(), tokens.end());
    }
    prompt.history_tokens = prompt.tokens.size();
    return prompt;
}

// As read_prompt, with the text and the range check that tokens alone lack.
Prompt read_spelled_prompt(const sparkinfer_request* request, const LoadedModel& model) {
    Prompt prompt = read_prompt(request, model.tokenizer, model.engine.get());
    if (prompt.text.empty()) {
        require_tokens_below(prompt.tokens, model.vocabulary_size);
        prompt.text = model.tokenizer.decode(prompt.tokens);
    }
    return prompt;
}

}  // namespace

Prompt read_prompt(const sparkinfer_request* given, const Tokenizer& tokenizer,
                   const Engine* engine) {
    const sparkinfer_request request = read_request(given);
    const bool has_messages = request.messages != nullptr || request.message_count > 0;
    const bool has_tokens = request.raw_tokens != nullptr || request.raw_token_count > 0;
    const std::array forms = {has_messages, request.messages_json != nullptr,
                              request.prefix != nullptr, request.raw_text != nullptr, has_tokens};
    if (request.suffix != nullptr && request.prefix == nullptr) {
        fail(SI_INVALID_ARGUMENT, "a suffix needs a prefix, which may be empty");
    }
    if (const auto count = std::ranges::count(forms, true); count != 1) {
        fail(SI_INVALID_ARGUMENT,
             "a request needs exactly one of messages, messages_json, prefix, raw_text and "
             "raw_tokens, but has ",
             count);
    }
    return has_messages || request.messages_json != nullptr
               ? read_conversation(request, tokenizer, engine)
               : read_raw_prompt(request, tokenizer);
}

ReplyOptions read_reply_options(const sparkinfer_request* given, const SamplingDefaults& defaults,
                                uint32_t vocabulary_size) {
    const sparkinfer_request request = read_request(given);
    ReplyOptions options{.sampler = read_sampling(request.sampling, defaults),
                         .bias = read_bias(request.sampling, vocabulary_size),
                         .max_tokens = request.max_tokens,
                         .ignore_end = has_flag(request, SPARKINFER_REQUEST_IGNORE_END),
                         .reuse = !has_flag(request, SPARKINFER_REQUEST_NO_REUSE),
                         .only_warms = has_flag(request, SPARKINFER_REQUEST_WARM_ONLY),
                         .logprobs = has_flag(request, SPARKINFER_REQUEST_LOGPROBS),
                         .top_logprobs = request.top_logprobs,
                         .answer = read_demands(request),
                         .one_call = has_flag(request, SPARKINFER_REQUEST_ONE_CALL)};
    if (options.top_logprobs > kMostTopLogprobs) {
        fail(SI_INVALID_ARGUMENT, "top_logprobs is ", options.top_logprobs, ", but the limit is ",
             kMostTopLogprobs);
    }
    if (options.top_logprobs > 0 && !options.logprobs) {
        fail(SI_INVALID_ARGUMENT, "top_logprobs needs the flag SPARKINFER_REQUEST_LOGPROBS");
    }
    if (request.think_budget != 0) options.think_budget = request.think_budget;
    options.stops = read_texts(array_argument(request.stops, request.stop_count, "request.stops"),
                               request.stop_lengths, "stop string");
    return options;
}

}  // namespace sparkinfer::api

using namespace sparkinfer::api;

sparkinfer_status sparkinfer_message_init(sparkinfer_message* message, uint32_t size) {
    return guard(nullptr, [&] { write_struct(message, size, kDefaultMessage, "message"); });
}

sparkinfer_status sparkinfer_request_init(sparkinfer_request* request, uint32_t size) {
    return guard(nullptr, [&] { write_struct(request, size, default_request(), "request"); });
}

sparkinfer_status sparkinfer_prompt_text(const sparkinfer_model* model,
                                         const sparkinfer_request* request, char* text,
                                         uint64_t capacity, uint64_t* length,
                                         sparkinfer_error** error) {
    return guard(error, [&] {
        write_array(read_spelled_prompt(request, require(model, "model").loaded).text, text,
                    capacity, length);
    });
}

sparkinfer_status sparkinfer_prompt_tokens(const sparkinfer_model* model,
                                           const sparkinfer_request* request, int32_t* tokens,
                                           uint64_t capacity, uint64_t* count,
                                           sparkinfer_error** error) {
    return guard(error, [&] {
        write_array(read_spelled_prompt(request, require(model, "model").loaded).tokens, tokens,
                    capacity, count);
    });
}
