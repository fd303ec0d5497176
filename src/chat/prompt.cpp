#include "chat/prompt.h"

#include <algorithm>

#include "chat/jinja/template.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

using jinja::Value;

std::string_view choose_template(const ChatFormat& format, const Conversation& conversation,
                                 const PromptOptions& options) {
    if (options.chat_template) return *options.chat_template;
    if (conversation.tools() != nullptr && !format.tool_source.empty()) return format.tool_source;
    if (format.source.empty()) {
        fail(SI_TEMPLATE, "the model has no chat template; send raw text, or give a template");
    }
    return format.source;
}

jinja::Dict make_variables(const ChatFormat& format, const Conversation& conversation,
                           Think think) {
    jinja::Dict variables;
    for (const auto& [name, spelling] : format.token_variables) {
        variables.set(name, jinja::Text(spelling));
    }
    variables.set("messages", conversation.messages());
    variables.set("tools", conversation.tools() != nullptr ? *conversation.tools() : Value::none());
    variables.set("documents", Value::none());
    if (think != Think::kDefault) {
        // Publishers use either name.
        variables.set("enable_thinking", Value::boolean(think == Think::kOn));
        variables.set("thinking", Value::boolean(think == Think::kOn));
    }
    return variables;
}

std::vector<int32_t> encode(const Tokenizer& tokenizer, const jinja::Text& text) {
    return tokenizer.encode(text.view(),
                            {.add_bos = true, .parse_control = true, .literal = text.literal()});
}

}  // namespace

Prompt build_prompt(const Tokenizer& tokenizer, const Conversation& conversation,
                    const PromptOptions& options) {
    const ChatFormat& format = tokenizer.chat_format();
    const jinja::Template chat_template(choose_template(format, conversation, options));
    jinja::Dict variables = make_variables(format, conversation, options.think);
    const auto render = [&](bool generation_prompt) {
        variables.set("add_generation_prompt", Value::boolean(generation_prompt));
        return chat_template.render(variables);
    };

    const jinja::Text text = render(true);
    if (text.empty()) fail(SI_TEMPLATE, "the chat template wrote nothing");
    Prompt prompt{std::string(text.view()), encode(tokenizer, text)};
    std::vector<int32_t> history;
    try {
        history = encode(tokenizer, render(false));
    } catch (const Error& error) {
        // A template may refuse a conversation that ends unanswered. This rendering only places a
        // checkpoint, which then goes where a raw prompt's does.
        if (error.status() != SI_TEMPLATE) throw;
        history = prompt.tokens;
    }
    prompt.history_tokens =
        static_cast<size_t>(std::ranges::mismatch(history, prompt.tokens).in1 - history.begin());
    prompt.messages_json = conversation.messages_json();
    return prompt;
}

}  // namespace sparkinfer
