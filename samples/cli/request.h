#pragma once

#include <sparkinfer.h>

#include <optional>
#include <string>
#include <vector>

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

    // Valid until the next call, or until `messages` changes.
    const sparkinfer_request* get();

    // Starts with those of --system and --prompt.
    std::vector<Message> messages;

private:
    const Options& options_;
    std::optional<std::string> messages_json_;
    std::optional<std::string> tools_json_;
    std::optional<std::string> chat_template_;
    std::vector<const char*> stops_;
    std::vector<sparkinfer_message> message_views_;
    sparkinfer_request request_{};
};

}  // namespace cli
