// The messages of `sparkinfer chat`, and what its commands do to them. A call that throws leaves
// them as they were.
#pragma once

#include <string>

#include "messages.h"
#include "reply.h"

namespace cli {

class Conversation {
public:
    // `request` must outlive this, and gives all but the messages.
    Conversation(const Model& model, Request& request);

    void say(const std::string& text);
    // These two replace the last user message's reply.
    void regenerate();
    void edit(const std::string& text);
    std::string last_user_text() const;
    const Reply& last_reply() const;

    // An empty text removes the system message. The other messages stay.
    void set_system(const std::string& text);
    std::optional<std::string> system_text() const;

    void clear();
    void save(const std::string& path);
    // Keeps the messages alone if the state is damaged or does not fit. Returns their count.
    size_t load(const std::string& path);

private:
    Messages up_to_last_user_message() const;
    sparkinfer_request request_for(const Messages& messages);
    void answer(const Messages& messages, uint64_t seed_offset = 0);

    Request& request_;
    Chat chat_;
    Messages opening_ = Messages::array();  // the system message, if any
    Messages messages_;
    std::optional<Reply> last_reply_;
    uint32_t dropped_messages_ = 0;
    uint64_t regenerations_ = 0;
};

}  // namespace cli
