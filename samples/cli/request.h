#pragma once

#include <sparkinfer.h>

#include <optional>
#include <string>
#include <vector>

#include "library.h"
#include "options.h"

namespace cli {

struct Message {
    const char* role;
    std::string content;
};

// The parts of a request that come from files, or from a client of the server.
struct RequestTexts {
    std::optional<std::string> messages_json;
    std::optional<std::string> tools_json;
    std::optional<std::string> chat_template;
    std::optional<std::string> schema_json;
    std::vector<int32_t> raw_tokens = {};
};

// Reads the files that the flags name.
RequestTexts read_request_texts(const Options& options);

// With `options`, which must outlive it, this owns all that a sparkinfer_request points to.
class Request {
public:
    explicit Request(const Options& options) : Request(options, read_request_texts(options)) {}
    Request(const Options& options, RequestTexts texts);

    // Follows the options as they are now. Valid until the next call.
    const sparkinfer_request* get();
    std::vector<int32_t> prompt_tokens(const Model& model);
    // Throws if the library refuses a template variable, a sampling setting or a stop string. It
    // replaces the messages.
    void check_settings(const Model& model);

    // Those of --system and --prompt.
    const std::vector<Message>& messages() const { return messages_; }
    // Takes their place in the request.
    void set_messages_json(std::string json) { texts_.messages_json = std::move(json); }

private:
    struct TextList {
        void point_to(const std::vector<std::string>& list);

        std::vector<const char*> texts;
        std::vector<uint64_t> lengths;
    };

    void add_prompt_options(const PromptOptions& prompt);
    void add_reply_options(const ReplyOptions& reply);

    const Options& options_;
    RequestTexts texts_;
    std::vector<Message> messages_;
    std::optional<std::string> variables_json_;
    TextList stops_;
    TextList choices_;
    std::vector<sparkinfer_message> message_views_;
    sparkinfer_sampling sampling_{};
    sparkinfer_request request_{};
};

}  // namespace cli
