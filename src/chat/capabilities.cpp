#include "chat/capabilities.h"

#include <array>

#include "chat/prompt.h"
#include "platform/error.h"
#include "text/infill.h"

namespace sparkinfer {
namespace {

// A template may know a form of calls and yet not show the tools, so a request is tried.
bool takes_tools(const Tokenizer& tokenizer) {
    const ChatFormat& chat = tokenizer.chat_format();
    const std::string& source = chat.tool_source.empty() ? chat.source : chat.tool_source;
    if (detect_reply_format(source).call_start.empty()) return false;
    const Conversation conversation = Conversation::from_json(R"({
        "messages": [{"role": "user", "content": "Hi"}],
        "tools": [{"type": "function", "function": {"name": "f", "description": "d",
            "parameters": {"type": "object", "required": ["x"],
                           "properties": {"x": {"type": "string", "description": "d"}}}}}]})");
    try {
        build_prompt(tokenizer, conversation);
        return true;
    } catch (const Error& error) {
        if (error.status() == SI_OUT_OF_MEMORY) throw;
        return false;
    }
}

bool thinks(const Tokenizer& tokenizer) {
    return !detect_reply_format(tokenizer.chat_format().source).think_open.empty();
}

struct Capability {
    const char* name;
    bool (*holds)(const Tokenizer&);
};

// In the order of their bits.
constexpr std::array kCapabilities = {Capability{"tools", takes_tools},
                                      Capability{"thinking", thinks},
                                      Capability{"infill", has_infill_tokens}};

}  // namespace

uint64_t find_capabilities(const Tokenizer& tokenizer) {
    uint64_t capabilities = 0;
    for (size_t bit = 0; bit < kCapabilities.size(); ++bit) {
        if (kCapabilities[bit].holds(tokenizer)) capabilities |= uint64_t{1} << bit;
    }
    return capabilities;
}

std::vector<const char*> name_capabilities(uint64_t capabilities) {
    std::vector<const char*> names;
    for (size_t bit = 0; bit < kCapabilities.size(); ++bit) {
        if ((capabilities >> bit & 1U) != 0) names.push_back(kCapabilities[bit].name);
    }
    return names;
}

}  // namespace sparkinfer
