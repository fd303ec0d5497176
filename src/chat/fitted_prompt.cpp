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

struct Cut {
    size_t message;         // the first that is kept after the system messages
    size_t dropped_tokens;  // an estimate
};

struct Cuts {
    std::vector<Cut> list;  // ascending; the first drops nothing
    size_t likely = 0;      // the first of them that fits by the estimates, or else the last
};

// Cuts lie half of the room apart and depend on earlier messages alone, so the turns that follow
// make the same cut and share their prefix. Only after the last of those is every turn listed.
Cuts list_cuts(const Tokenizer& tokenizer, const Conversation& conversation, size_t first,
               size_t limit) {
    const jinja::List& messages = conversation.messages().as_list();
    const Value* tools = conversation.tools();
    size_t fixed = tools != nullptr ? tokenizer.encode(write_json(*tools)).size() : 0;
    for (size_t i = 0; i < first; ++i) fixed += estimate_tokens(tokenizer, messages[i]);
    const size_t room = limit - std::min(fixed, limit);

    const std::vector<bool> starts_turn = find_turn_starts(messages);
    std::vector<Cut> cuts = {{first, 0}};
    size_t stable_count = 1;
    size_t tokens = 0;
    for (size_t i = first; i < messages.size(); ++i) {
        if (i > first && starts_turn[i]) {
            const bool is_stable = tokens - cuts[stable_count - 1].dropped_tokens >= room / 2;
            if (is_stable) cuts.resize(stable_count++);
            cuts.push_back({i, tokens});
        }
        tokens += estimate_tokens(tokenizer, messages[i]);
    }
    size_t likely = 0;
    while (likely + 1 < cuts.size() && tokens - cuts[likely].dropped_tokens > room) ++likely;
    return {std::move(cuts), likely};
}

// The first cut that fits, or else the last. The search spreads from the likely one, so that what
// is rendered has about the size of the context, however long the conversation is.
template <class Overflows>
Cut find_cut(const Cuts& cuts, const Overflows& overflows) {
    auto low = cuts.list.begin();
    auto high = cuts.list.end() - 1;
    auto tried = low + static_cast<ptrdiff_t>(cuts.likely);
    for (ptrdiff_t stride = 1; low < high; stride *= 2) {
        if (overflows(*tried)) {
            low = std::min(tried + 1, high);
            break;
        }
        high = tried;
        tried -= std::min(stride, tried - low);
    }
    return *std::partition_point(low, high, overflows);
}

}  // namespace

Prompt build_fitted_prompt(const Tokenizer& tokenizer, const Conversation& conversation,
                           const PromptOptions& options, uint32_t context_length,
                           uint32_t max_tokens) {
    const uint32_t reply_room =
        max_tokens != 0 ? std::min(max_tokens, context_length / 2) : context_length / 4;
    const size_t limit = context_length - reply_room;
    const jinja::List& messages = conversation.messages().as_list();
    size_t first = 0;
    while (first < messages.size() && has_role(messages[first], "system")) ++first;

    const auto overflows = [&](const Cut& cut) {
        return count_prompt_tokens(tokenizer, conversation.without(first, cut.message), options) >
               limit;
    };
    const Cut cut = find_cut(list_cuts(tokenizer, conversation, first, limit), overflows);
    Prompt prompt = build_prompt(tokenizer, conversation.without(first, cut.message), options);
    prompt.dropped_messages = static_cast<uint32_t>(cut.message - first);
    return prompt;
}

}  // namespace sparkinfer
