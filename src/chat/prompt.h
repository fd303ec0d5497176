// From a conversation to the tokens that ask the model for its next reply.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/messages.h"
#include "chat/open_message.h"
#include "chat/reply_format.h"
#include "text/tokenizer.h"

namespace sparkinfer {

enum class Think : uint8_t { kDefault, kOn, kOff };
enum class ToolChoice : uint8_t { kAuto, kNone, kRequired };

struct PromptOptions {
    Think think = Think::kDefault;
    ToolChoice tool_choice = ToolChoice::kAuto;
    std::optional<std::string_view> chat_template = {};  // Jinja source, for the model's own
    jinja::Value variables = {};                         // from read_variables, or undefined
    bool continues = false;                              // the last message is left open
};

struct Prompt {
    std::string text;  // as the template wrote it
    std::vector<int32_t> tokens;
    // The leading tokens that the system messages and the tools alone decide, or 0 if they are few.
    size_t prefix_tokens = 0;
    // The leading tokens that do not belong to the generation prompt, so that a later turn is
    // likely to start with them too.
    size_t history_tokens = 0;
    // The same count for the turn before. An edit of the last message is likely to keep those.
    size_t earlier_history_tokens = 0;
    bool opens_turn = true;            // the last message is not a tool's result
    std::string messages_json = "[]";  // of the whole conversation; none for a raw prompt
    uint32_t dropped_messages = 0;

    // What the reply will look like.
    ReplyFormat format = {};
    ReplyStart start = ReplyStart::kAnswer;
    std::vector<constraint::Tool> tools = {};
    ToolChoice tool_choice = ToolChoice::kAuto;
    Think think = Think::kDefault;
    std::optional<OpenMessage> continued = {};
    std::vector<int32_t> ends = {};  // tokens that end it, besides the vocabulary's end tokens
};

// Thread-safe. Spellings of control tokens in messages and tools stay text, and so do markers,
// unless the system or the assistant wrote them. Fails with SI_TEMPLATE if there is no template, or
// it is wrong, or it raises, and with SI_UNSUPPORTED if it leaves out a tool that may be called.
Prompt build_prompt(const Tokenizer& tokenizer, const Conversation& conversation,
                    const PromptOptions& options = {});

// Warms a chat for a conversation that has only system messages, which many templates refuse. The
// prompt ends with the first token of a user's text.
Prompt build_opening_prompt(const Tokenizer& tokenizer, const Conversation& conversation,
                            const PromptOptions& options);

// A prompt without a template, whose texts stay text. With a suffix, it asks for the middle.
Prompt build_completion_prompt(const Tokenizer& tokenizer, std::string_view prefix,
                               std::optional<std::string_view> suffix);

// The length of a prompt, for less work.
size_t count_prompt_tokens(const Tokenizer& tokenizer, const Conversation& conversation,
                           const PromptOptions& options);

}  // namespace sparkinfer
