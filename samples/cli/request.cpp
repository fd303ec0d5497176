#include "request.h"

#include "files.h"

namespace cli {
namespace {

void point_to(const std::optional<std::string>& text, const char*& data, uint64_t& length) {
    if (!text) return;
    data = text->data();
    length = text->size();
}

}  // namespace

Request::Request(const Options& options)
    : options_(options),
      messages_json_(read_text_if_given(options.prompt.messages_file)),
      tools_json_(read_text_if_given(options.prompt.tools_file)),
      chat_template_(read_text_if_given(options.prompt.template_file)),
      schema_json_(read_text_if_given(options.reply.schema_file)) {
    const PromptOptions& prompt = options.prompt;
    if (prompt.system) messages_.push_back({"system", *prompt.system});
    if (prompt.text && !prompt.raw) messages_.push_back({"user", *prompt.text});
    for (const std::string& stop : options.reply.stops) stops_.push_back(stop.c_str());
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
    if (!messages_json_ && !message_views_.empty()) {
        request_.messages = message_views_.data();
        request_.message_count = message_views_.size();
    }
    if (options_.prompt.raw) {
        point_to(options_.prompt.text, request_.raw_text, request_.raw_text_length);
    }
    point_to(messages_json_, request_.messages_json, request_.messages_json_length);
    point_to(tools_json_, request_.tools_json, request_.tools_json_length);
    point_to(chat_template_, request_.chat_template, request_.chat_template_length);
    request_.think = options_.prompt.think;
    add_reply_options(options_.reply);
    return &request_;
}

void Request::add_reply_options(const ReplyOptions& reply) {
    sampling_ = reply.sampling;
    sampling_.bias_tokens = reply.bias_tokens.data();
    sampling_.bias_values = reply.bias_values.data();
    sampling_.bias_count = reply.bias_tokens.size();
    request_.sampling = &sampling_;
    request_.stops = stops_.data();
    request_.stop_count = stops_.size();
    request_.max_tokens = reply.max_tokens;
    request_.think_budget = reply.think_budget;
    if (reply.drop_oldest) request_.flags |= SPARKINFER_REQUEST_DROP_OLDEST;
    if (reply.top_logprobs) request_.flags |= SPARKINFER_REQUEST_LOGPROBS;
    request_.top_logprobs = reply.top_logprobs.value_or(0);
    point_to(schema_json_, request_.schema_json, request_.schema_json_length);
    point_to(reply.tool_name, request_.tool_name, request_.tool_name_length);
    request_.tool_choice = reply.tool_name ? SPARKINFER_TOOL_CHOICE_REQUIRED : reply.tool_choice;
}

std::vector<int32_t> Request::prompt_tokens(const Model& model) {
    return call_for<std::vector<int32_t>>(1 << 16, sparkinfer_prompt_tokens, model.get(), get());
}

}  // namespace cli
