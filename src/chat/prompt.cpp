#include "chat/prompt.h"

#include <algorithm>

#include "chat/jinja/template.h"
#include "chat/message_markers.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

using jinja::Value;

// A shorter prefix is cheaper to compute again than the further pass that sharing it would take.
constexpr size_t kLeastPrefixTokens = 32;

std::string_view choose_template(const ChatFormat& format, const Conversation& conversation,
                                 const PromptOptions& options) {
    if (options.chat_template) return *options.chat_template;
    if (conversation.tools() != nullptr && !format.tool_source.empty()) return format.tool_source;
    if (format.source.empty()) {
        fail(SI_TEMPLATE, "the model has no chat template; send raw text, or give a template");
    }
    return format.source;
}

jinja::Dict make_variables(const Tokenizer& tokenizer, const Conversation& conversation,
                           const PromptOptions& options) {
    jinja::Dict variables;
    for (const auto& [name, spelling] : tokenizer.chat_format().token_variables) {
        variables.set(name, jinja::Text(spelling));
    }
    variables.set("messages", admit_markers(conversation.messages(), tokenizer));
    variables.set("add_generation_prompt", Value::boolean(true));
    variables.set("tools", conversation.tools() != nullptr ? *conversation.tools() : Value::none());
    variables.set("documents", Value::none());
    if (options.think != Think::kDefault) {
        // Publishers use either name.
        variables.set("enable_thinking", Value::boolean(options.think == Think::kOn));
        variables.set("thinking", Value::boolean(options.think == Think::kOn));
    }
    if (options.tool_choice != ToolChoice::kAuto && conversation.tools() != nullptr) {
        variables.set("tool_choice",
                      jinja::Text(options.tool_choice == ToolChoice::kNone ? "none" : "required"));
    }
    return variables;
}

const jinja::Dict& function_of(const Value& tool) {
    const Value* inner = tool.as_dict().find("function");
    return (inner != nullptr ? *inner : tool).as_dict();
}

std::vector<constraint::Tool> list_tools(const Conversation& conversation) {
    std::vector<constraint::Tool> tools;
    if (conversation.tools() == nullptr) return tools;
    for (const Value& tool : conversation.tools()->as_list()) {
        const jinja::Dict& function = function_of(tool);
        const Value* parameters = function.find("parameters");
        tools.push_back({std::string(function.find("name")->as_view()),
                         parameters != nullptr ? *parameters : Value()});
    }
    return tools;
}

Value with_name_suffix(const Value& tool, std::string_view suffix) {
    jinja::Dict function = function_of(tool);
    function.set("name", jinja::Text(concat(function.find("name")->as_view(), suffix)));
    if (tool.as_dict().find("function") == nullptr) return function;
    jinja::Dict outer = tool.as_dict();
    outer.set("function", std::move(function));
    return outer;
}

// A tool's name may also stand in a message or in the template's own words. So this rendering gives
// each name a number, which no change of case or escaping alters.
void require_tools_shown(const jinja::Template& chat_template, jinja::Dict variables,
                         const jinja::List& tools) {
    constexpr size_t kFirstNumber = 7'391'846'200'000;
    jinja::List numbered;
    for (const Value& tool : tools) {
        numbered.push_back(with_name_suffix(tool, concat(kFirstNumber + numbered.size())));
    }
    variables.set("tools", std::move(numbered));
    const jinja::Text text = chat_template.render(variables);
    size_t found = 0;
    for (size_t i = 0; i < tools.size(); ++i) {
        // Templates mostly keep the order, so the search starts at the tool before.
        const std::string number = concat(kFirstNumber + i);
        found = text.view().find(number, found);
        if (found == std::string_view::npos) found = text.view().find(number);
        if (found != std::string_view::npos) continue;
        fail(SI_UNSUPPORTED, "the chat template does not show the tool \"",
             function_of(tools[i]).find("name")->as_view(),
             "\" to the model; give a template that writes its tools, or send no tools");
    }
}

std::vector<int32_t> encode(const Tokenizer& tokenizer, const jinja::Text& text,
                            bool recurs = false) {
    return tokenizer.encode(
        text.view(),
        {.add_bos = true, .parse_control = true, .literal = text.literal(), .recurs = recurs});
}

// How many of the prompt's tokens lie within the start that its text shares with `other`. Counting
// back from the end spares tokenizing the whole history again.
size_t count_shared_tokens(const Tokenizer& tokenizer, const Prompt& prompt,
                           std::string_view other) {
    ptrdiff_t unshared = prompt.text.end() - std::ranges::mismatch(prompt.text, other).in1;
    size_t count = prompt.tokens.size();
    while (count > 0 && unshared > 0) {
        unshared -= std::ssize(tokenizer.token_bytes(prompt.tokens[--count]));
    }
    return count;
}

}  // namespace

Prompt build_prompt(const Tokenizer& tokenizer, const Conversation& conversation,
                    const PromptOptions& options) {
    const std::string_view source = choose_template(tokenizer.chat_format(), conversation, options);
    const jinja::Template chat_template(source);
    jinja::Dict variables = make_variables(tokenizer, conversation, options);
    const jinja::Text text = chat_template.render(variables);
    if (text.empty()) fail(SI_TEMPLATE, "the chat template wrote nothing");
    if (conversation.tools() != nullptr && options.tool_choice != ToolChoice::kNone) {
        require_tools_shown(chat_template, variables, conversation.tools()->as_list());
    }
    Prompt prompt{std::string(text.view()), encode(tokenizer, text)};

    // These renderings only place cuts, and a template may refuse to end unanswered.
    const auto render_history = [&](const Conversation& past) -> std::optional<jinja::Text> {
        variables.set("messages", admit_markers(past.messages(), tokenizer));
        variables.set("add_generation_prompt", Value::boolean(false));
        try {
            return chat_template.render(variables);
        } catch (const Error& error) {
            if (error.status() != SI_TEMPLATE) throw;
            return std::nullopt;
        }
    };
    const auto count_common_tokens = [&](const std::vector<int32_t>& tokens) {
        return static_cast<size_t>(std::ranges::mismatch(tokens, prompt.tokens).in1 -
                                   tokens.begin());
    };
    const auto history = render_history(conversation);
    prompt.history_tokens =
        history ? count_common_tokens(encode(tokenizer, *history)) : prompt.tokens.size();
    // This rendering has no text of any user's, so the tokens that it shares have none either.
    if (const auto opening = render_history(conversation.instructions_and(""))) {
        const std::vector<int32_t> tokens = encode(tokenizer, *opening, /*recurs=*/true);
        const size_t count = std::min(count_common_tokens(tokens), prompt.tokens.size() - 1);
        prompt.prefix_tokens = count >= kLeastPrefixTokens ? count : 0;
    }
    if (const auto earlier = render_history(conversation.one_turn_earlier())) {
        prompt.earlier_history_tokens = count_shared_tokens(tokenizer, prompt, earlier->view());
    }
    prompt.opens_turn =
        conversation.messages().as_list().back().as_dict().find("role")->as_view() != "tool";
    prompt.messages_json = conversation.messages_json();
    prompt.format = detect_reply_format(source);
    prompt.start = find_reply_start(prompt.format, prompt.text);
    prompt.tools = list_tools(conversation);
    prompt.tool_choice = options.tool_choice;
    return prompt;
}

Prompt build_opening_prompt(const Tokenizer& tokenizer, const Conversation& conversation,
                            const PromptOptions& options) {
    Prompt prompt = build_prompt(tokenizer, conversation.instructions_and("Hi"), options);
    prompt.history_tokens =
        prompt.prefix_tokens != 0 ? prompt.prefix_tokens : prompt.earlier_history_tokens;
    prompt.tokens.resize(std::min(prompt.tokens.size(), prompt.history_tokens + 1));
    prompt.text = tokenizer.decode(prompt.tokens);
    return prompt;
}

size_t count_prompt_tokens(const Tokenizer& tokenizer, const Conversation& conversation,
                           const PromptOptions& options) {
    const jinja::Template chat_template(
        choose_template(tokenizer.chat_format(), conversation, options));
    return encode(tokenizer, chat_template.render(make_variables(tokenizer, conversation, options)))
        .size();
}

}  // namespace sparkinfer
