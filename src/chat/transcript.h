// A chat's messages: those of its last request, and then the reply as its reader was given it.
#pragma once

#include <string>
#include <vector>

#include "chat/event.h"

namespace sparkinfer {

class Transcript {
public:
    // `messages_json` is an array. An empty one, as for a raw prompt, takes no reply.
    explicit Transcript(std::string messages_json = "[]") : json_(std::move(messages_json)) {}

    void record(const Event& event);
    [[nodiscard]] bool has_recorded() const;
    // Appends what was recorded, as the assistant's message.
    void keep_reply();

    [[nodiscard]] const std::string& json() const { return json_; }

private:
    std::string json_;
    std::string content_;
    std::string reasoning_;
    std::vector<Event> calls_;
};

}  // namespace sparkinfer
