// A chat's messages: those of its last request, and then the reply as its reader was given it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/event.h"
#include "chat/open_message.h"

namespace sparkinfer {

class Transcript {
public:
    // `messages_json` is an array. An empty one, as for a raw prompt, takes no reply.
    explicit Transcript(std::string messages_json = "[]", std::optional<OpenMessage> continued = {})
        : json_(std::move(messages_json)), continued_(std::move(continued)) {}

    void record(const Event& event);
    [[nodiscard]] bool has_recorded() const;
    // Appends what was recorded, as the assistant's message or to the one that it continues.
    void keep_reply();

    [[nodiscard]] const std::string& json() const { return json_; }

private:
    std::string json_;
    std::optional<OpenMessage> continued_;
    std::string content_;
    std::string reasoning_;
    std::vector<Event> calls_;
};

}  // namespace sparkinfer
