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
    return request;
}

static_assert(SPARKINFER_MAX_TOP_LOGPROBS == kMostTopLogprobs);

sparkinfer_request read_request(const sparkinfer_request* given) {
    const sparkinfer_request request = read_struct(given, default_request(), "request");
    require_known_flags(request.flags,
                        SPARKINFER_REQUEST_IGNORE_END | SPARKINFER_REQUEST_NO_REUSE |
                            SPARKINFER_REQUEST_LOGPROBS | SPARKINFER_REQUEST_DROP_OLDEST |
                            SPARKINFER_REQUEST_WARM_ONLY,
                        "request flags");
    return request;
}

bool has_flag(const sparkinfer_request& request, uint32_t flag) {
    return (request.flags & flag) != 0;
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
        .tool_choice = enum_argument(request.tool_choice, ToolChoice::kRequired, "tool choice")};
    if (request.chat_template != nullptr) {
        options.chat_template =
            text_argument(request.chat_template, request.chat_template_length, "the chat template");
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
        request.think != SPARKINFER_THINK_DEFAULT || request.think_budget != 0 ||
        request.tool_choice != SPARKINFER_TOOL_CHOICE_AUTO) {
        fail(SI_INVALID_ARGUMENT, "a raw prompt takes no tools, template or think setting");
    }
    if (has_flag(request, SPARKINFER_REQUEST_DROP_OLDEST)) {
        fail(SI_INVALID_ARGUMENT, "a raw prompt has no turns to drop");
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
                              request.raw_text != nullptr, has_tokens};
    if (const auto count = std::ranges::count(forms, true); count != 1) {
        fail(SI_INVALID_ARGUMENT,
             "a request needs exactly one of messages, messages_json, raw_text and raw_tokens, but "
             "has ",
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
                         .top_logprobs = request.top_logprobs};
    if (options.top_logprobs > kMostTopLogprobs) {
        fail(SI_INVALID_ARGUMENT, "top_logprobs is ", options.top_logprobs, ", but the limit is ",
             kMostTopLogprobs);
    }
    if (options.top_logprobs > 0 && !options.logprobs) {
        fail(SI_INVALID_ARGUMENT, "top_logprobs needs the flag SPARKINFER_REQUEST_LOGPROBS");
    }
    if (request.think_budget != 0) options.think_budget = request.think_budget;
    // Some templates have no switch, and then the thinking is closed as soon as it opens.
    if (request.think == SPARKINFER_THINK_OFF) options.think_budget = 0;
    if (request.schema_json != nullptr) {
        options.schema_json =
            text_argument(request.schema_json, request.schema_json_length, "the schema's JSON");
    }
    if (request.tool_name != nullptr) {
        options.tool_name = text_argument(request.tool_name, request.tool_name_length, "tool_name");
    }
    const auto stops = array_argument(request.stops, request.stop_count, "request.stops");
    for (size_t i = 0; i < stops.size(); ++i) {
        const uint64_t length =
            request.stop_lengths != nullptr ? request.stop_lengths[i] : SPARKINFER_NUL_TERMINATED;
        options.stops.emplace_back(
            text_argument(stops[i], length, concat("stop string ", i).c_str()));
    }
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
