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

// Reads the files that the flags name, and owns all that a sparkinfer_request points to.
class Request {
public:
    explicit Request(const Options& options);

    // Follows the options as they are now. Valid until the next call.
    const sparkinfer_request* get();
    std::vector<int32_t> prompt_tokens(const Model& model);

    // Those of --system and --prompt.
    const std::vector<Message>& messages() const { return messages_; }
    // Takes their place in the request.
    void set_messages_json(std::string json) { messages_json_ = std::move(json); }

private:
    void add_reply_options(const ReplyOptions& reply);

    const Options& options_;
    std::vector<Message> messages_;
    std::optional<std::string> messages_json_;
    std::optional<std::string> tools_json_;
    std::optional<std::string> chat_template_;
    std::optional<std::string> schema_json_;
    std::vector<const char*> stops_;
    std::vector<sparkinfer_message> message_views_;
    sparkinfer_sampling sampling_{};
    sparkinfer_request request_{};
};

}  // namespace cli
