#include "request.h"

#include "files.h"

namespace cli {
namespace {

std::optional<std::string> read_if_given(const std::optional<std::string>& path) {
    return path ? std::optional(read_text(*path)) : std::nullopt;
}

void point_to(const std::optional<std::string>& text, const char*& data, uint64_t& length) {
    if (!text) return;
    data = text->data();
    length = text->size();
}

}  // namespace

Request::Request(const Options& options)
    : options_(options),
      messages_json_(read_if_given(options.prompt.messages_file)),
      tools_json_(read_if_given(options.prompt.tools_file)),
      chat_template_(read_if_given(options.prompt.template_file)) {
    const PromptOptions& prompt = options.prompt;
    if (prompt.system) messages.push_back({"system", *prompt.system});
    if (prompt.text && !prompt.raw) messages.push_back({"user", *prompt.text});
    for (const std::string& stop : options.reply.stops) stops_.push_back(stop.c_str());
}

const sparkinfer_request* Request::get() {
    message_views_.clear();
    for (const Message& message : messages) {
        sparkinfer_message& view = message_views_.emplace_back();
        sparkinfer_message_init(&view, sizeof view);
        view.role = message.role;
        view.content = message.content.data();
        view.content_length = message.content.size();
    }
    sparkinfer_request_init(&request_, sizeof request_);
    request_.messages = message_views_.empty() ? nullptr : message_views_.data();
    request_.message_count = message_views_.size();
    if (options_.prompt.raw) {
        point_to(options_.prompt.text, request_.raw_text, request_.raw_text_length);
    }
    point_to(messages_json_, request_.messages_json, request_.messages_json_length);
    point_to(tools_json_, request_.tools_json, request_.tools_json_length);
    point_to(chat_template_, request_.chat_template, request_.chat_template_length);
    request_.think = options_.prompt.think;
    request_.sampling = &options_.reply.sampling;
    request_.stops = stops_.data();
    request_.stop_count = stops_.size();
    request_.max_tokens = options_.reply.max_tokens;
    return &request_;
}

}  // namespace cli
