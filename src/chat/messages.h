// A conversation and its tools, checked and put in the shape that chat templates read.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace sparkinfer {

namespace jinja {
class Value;
}

struct Message {
    std::string_view role;
    std::string_view content;
};

// Owns a copy of its input. Bad input fails with SI_INVALID_ARGUMENT and says where it is.
class Conversation {
public:
    static Conversation from_messages(std::span<const Message> messages);
    // An array in the OpenAI chat shape, or an object that has one under "messages" and perhaps
    // another under "tools". Any other field of that object must be one that changes no reply.
    static Conversation from_json(std::string_view json);
    // An array in the OpenAI chat shape, or an object that has one under "tools".
    void set_tools(std::string_view json);

    // The instructions that it starts with are joined into one message.
    [[nodiscard]] const jinja::Value& messages() const { return *messages_; }
    [[nodiscard]] const jinja::Value* tools() const { return tools_.get(); }  // null for none
    // The template does not see the messages from `begin` up to `end`.
    [[nodiscard]] Conversation without(size_t begin, size_t end) const;
    // The final message has this text after its content.
    [[nodiscard]] Conversation with_ending(std::string_view text) const;
    // The request before this one: the messages through the last user's message but the final one.
    // If there is none, the final message loses its text instead.
    [[nodiscard]] Conversation one_turn_earlier() const;
    // Instructions are the system and developer messages that it starts with.
    [[nodiscard]] bool has_only_instructions() const;
    // Those messages, and then a user's message with this text.
    [[nodiscard]] Conversation instructions_and(std::string_view text) const;
    // All the messages, as the application gave them.
    [[nodiscard]] std::string messages_json() const;

private:
    Conversation() = default;

    std::shared_ptr<const jinja::Value> given_;
    std::shared_ptr<const jinja::Value> messages_;
    std::shared_ptr<const jinja::Value> tools_;
};

// A JSON object of variables for a template. Its strings stay text.
jinja::Value read_variables(std::string_view json);

// On one line, spaced as templates write it.
std::string write_json(const jinja::Value& value);

}  // namespace sparkinfer
