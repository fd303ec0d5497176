#include "chat/fitted_prompt.h"

#include <algorithm>

#include "chat/jinja/value.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

using jinja::Value;

constexpr size_t kTokensAroundMessage = 4;

bool has_role(const Value& message, std::string_view role) {
    return message.as_dict().find("role")->as_view() == role;
}

size_t estimate_tokens(const Tokenizer& tokenizer, const Value& message) {
    const jinja::Dict& fields = message.as_dict();
    std::string text =
        concat(fields.find("role")->as_view(), " ", fields.find("content")->as_view());
    if (const Value* calls = fields.find("tool_calls")) text += write_json(*calls);
    return kTokensAroundMessage + tokenizer.encode(text).size();
}

// A user may write between a call and its result, which then stay together.
std::vector<bool> find_turn_starts(const jinja::List& messages) {
    std::vector<bool> starts(messages.size());
    bool result_follows = false;
    for (size_t i = messages.size(); i-- > 0;) {
        if (has_role(messages[i], "assistant")) result_follows = false;
        if (has_role(messages[i], "tool")) result_follows = true;
        starts[i] = has_role(messages[i], "user") && !result_follows;
    }
    return starts;
}

// The messages at which the kept part may start, in ascending order. They lie half of the room
// apart and depend on earlier messages alone, so the turns that follow make the same cut and share
// their prefix. Only after the last of those is every turn listed.
std::vector<size_t> list_cuts(const Tokenizer& tokenizer, const Conversation& conversation,
                              size_t first, size_t limit) {
    const jinja::List& messages = conversation.messages().as_list();
    const Value* tools = conversation.tools();
    size_t fixed = tools != nullptr ? tokenizer.encode(write_json(*tools)).size() : 0;
    for (size_t i = 0; i < first; ++i) fixed += estimate_tokens(tokenizer, messages[i]);
    const size_t step = (limit - std::min(fixed, limit)) / 2;

    const std::vector<bool> starts_turn = find_turn_starts(messages);
    std::vector<size_t> cuts;
    size_t stable_count = 0;
    size_t tokens = 0;
    for (size_t i = first + 1; i < messages.size(); ++i) {
        tokens += estimate_tokens(tokenizer, messages[i - 1]);
        if (!starts_turn[i]) continue;
        if (tokens >= step) {
            cuts.resize(stable_count++);
            tokens = 0;
        }
        cuts.push_back(i);
    }
    return cuts;
}

}  // namespace

Prompt build_fitted_prompt(const Tokenizer& tokenizer, const Conversation& conversation,
                           const PromptOptions& options, uint32_t context_length,
                           uint32_t max_tokens) {
    const uint32_t reply_room =
        max_tokens != 0 ? std::min(max_tokens, context_length / 2) : context_length / 4;
    const size_t limit = context_length - reply_room;
    Prompt prompt = build_prompt(tokenizer, conversation, options);
    if (prompt.tokens.size() <= limit) return prompt;

    const jinja::List& messages = conversation.messages().as_list();
    size_t first = 0;
    while (first < messages.size() && has_role(messages[first], "system")) ++first;
    const std::vector<size_t> cuts = list_cuts(tokenizer, conversation, first, limit);
    if (cuts.empty()) return prompt;

    const auto build_from = [&](size_t cut) {
        return build_prompt(tokenizer, conversation.without(first, cut), options);
    };
    const size_t cut = *std::partition_point(cuts.begin(), cuts.end() - 1, [&](size_t tried) {
        return build_from(tried).tokens.size() > limit;
    });
    prompt = build_from(cut);
    prompt.dropped_messages = static_cast<uint32_t>(cut - first);
    return prompt;
}

}  // namespace sparkinfer
