#include "request.h"

#include <nlohmann/json.hpp>

#include "files.h"

namespace cli {
namespace {

void point_to(const std::optional<std::string>& text, const char*& data, uint64_t& length) {
    if (!text) return;
    data = text->data();
    length = text->size();
}

// A value that is JSON already is passed on as it was written, so its numbers keep every digit.
std::optional<std::string> variables_json(const std::map<std::string, std::string>& variables) {
    using nlohmann::json;
    if (variables.empty()) return std::nullopt;
    std::string text;
    try {
        for (const auto& [name, value] : variables) {
            text += (text.empty() ? "{" : ",") + json(name).dump() + ":" +
                    (json::accept(value) ? value : json(value).dump());
        }
    } catch (const json::type_error&) {
        throw Refusal("a template variable is not valid UTF-8");
    }
    return text + "}";
}

}  // namespace

RequestTexts read_request_texts(const Options& options) {
    return {.messages_json = read_text_if_given(options.prompt.messages_file),
            .tools_json = read_text_if_given(options.prompt.tools_file),
            .chat_template = read_text_if_given(options.prompt.template_file),
            .schema_json = read_text_if_given(options.reply.schema_file)};
}

void Request::TextList::point_to(const std::vector<std::string>& list) {
    *this = {};
    for (const std::string& text : list) {
        texts.push_back(text.data());
        lengths.push_back(text.size());
    }
}

Request::Request(const Options& options, RequestTexts texts)
    : options_(options), texts_(std::move(texts)) {
    const PromptOptions& prompt = options.prompt;
    if (prompt.system) messages_.push_back({"system", *prompt.system});
    if (prompt.text && !prompt.raw) messages_.push_back({"user", *prompt.text});
}

const sparkinfer_request* Request::get() {
    message_views_.clear();
    for (const Message& message : messages_) {
        sparkinfer_message& view = message_views_.emplace_back();
        sparkinfer_message_init(&view, sizeof view);
        view.role = message.role;
        view.content = message.content.data();
        view.content_length = message.content.size();
    }
    sparkinfer_request_init(&request_, sizeof request_);
    if (!texts_.messages_json && !message_views_.empty()) {
        request_.messages = message_views_.data();
        request_.message_count = message_views_.size();
    }
    if (!texts_.raw_tokens.empty()) {
        request_.raw_tokens = texts_.raw_tokens.data();
        request_.raw_token_count = texts_.raw_tokens.size();
    }
    point_to(texts_.messages_json, request_.messages_json, request_.messages_json_length);
    point_to(texts_.tools_json, request_.tools_json, request_.tools_json_length);
    point_to(texts_.chat_template, request_.chat_template, request_.chat_template_length);
    point_to(texts_.schema_json, request_.schema_json, request_.schema_json_length);
    add_prompt_options(options_.prompt);
    add_reply_options(options_.reply);
    return &request_;
}

void Request::add_prompt_options(const PromptOptions& prompt) {
    if (prompt.raw) point_to(prompt.text, request_.raw_text, request_.raw_text_length);
    point_to(prompt.prefix, request_.prefix, request_.prefix_length);
    point_to(prompt.suffix, request_.suffix, request_.suffix_length);
    variables_json_ = variables_json(prompt.variables);
    point_to(variables_json_, request_.variables_json, request_.variables_json_length);
    request_.think = prompt.think;
    if (prompt.continues) request_.flags |= SPARKINFER_REQUEST_CONTINUE;
}

void Request::add_reply_options(const ReplyOptions& reply) {
    sampling_ = reply.sampling;
    sampling_.bias_tokens = reply.bias_tokens.data();
    sampling_.bias_values = reply.bias_values.data();
    sampling_.bias_count = reply.bias_tokens.size();
    request_.sampling = &sampling_;
    stops_.point_to(reply.stops);
    request_.stops = stops_.texts.data();
    request_.stop_lengths = stops_.lengths.data();
    request_.stop_count = reply.stops.size();
    choices_.point_to(reply.choices);
    request_.choices = choices_.texts.data();
    request_.choice_lengths = choices_.lengths.data();
    request_.choice_count = reply.choices.size();
    request_.max_tokens = reply.max_tokens;
    request_.think_budget = reply.think_budget;
    if (reply.drop_oldest) request_.flags |= SPARKINFER_REQUEST_DROP_OLDEST;
    if (reply.one_call) request_.flags |= SPARKINFER_REQUEST_ONE_CALL;
    if (reply.ignore_end) request_.flags |= SPARKINFER_REQUEST_IGNORE_END;
    if (reply.top_logprobs) request_.flags |= SPARKINFER_REQUEST_LOGPROBS;
    request_.top_logprobs = reply.top_logprobs.value_or(0);
    point_to(reply.regex, request_.regex, request_.regex_length);
    point_to(reply.tool_name, request_.tool_name, request_.tool_name_length);
    request_.tool_choice = reply.tool_name ? SPARKINFER_TOOL_CHOICE_REQUIRED : reply.tool_choice;
}

std::vector<int32_t> Request::prompt_tokens(const Model& model) {
    return fetch<std::vector<int32_t>>(1 << 16, sparkinfer_prompt_tokens, model.get(), get());
}

void Request::check_settings(const Model& model) {
    set_messages_json(R"([{"role": "user", "content": "Hello"}])");
    if (!options_.prompt.variables.empty()) prompt_tokens(model);

    // Only a send checks the sampling and the stop strings. Freeing its chat cancels it.
    const sparkinfer_request& whole = *get();
    const int32_t token = 0;
    sparkinfer_request trial;
    sparkinfer_request_init(&trial, sizeof trial);
    trial.raw_tokens = &token;
    trial.raw_token_count = 1;
    trial.max_tokens = 1;
    trial.sampling = whole.sampling;
    trial.stops = whole.stops;
    trial.stop_lengths = whole.stop_lengths;
    trial.stop_count = whole.stop_count;
    try {
        call(sparkinfer_chat_send, Chat(model).get(), &trial);
    } catch (const LibraryError& error) {
        // A lack of memory for one more chat says nothing against the settings.
        if (error.status() != SPARKINFER_ERROR_OUT_OF_MEMORY) throw;
    }
}

}  // namespace cli
