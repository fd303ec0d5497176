#include "chat/prompt.h"

#include <algorithm>
#include <ranges>

#include "chat/call_history.h"
#include "chat/jinja/template.h"
#include "chat/message_markers.h"
#include "platform/error.h"
#include "text/infill.h"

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

// Clients of other servers switch thinking with this variable, so it counts as the think setting.
constexpr std::string_view kThinkVariable = "enable_thinking";

Think choose_think(const PromptOptions& options) {
    const Value* given =
        options.variables.is_defined() ? options.variables.as_dict().find(kThinkVariable) : nullptr;
    if (given == nullptr || given->is_absent()) return options.think;
    if (!given->is(jinja::Kind::kBool)) {
        fail(SI_INVALID_ARGUMENT, "the variable ", kThinkVariable, " must be true or false");
    }
    const Think think = given->is_true() ? Think::kOn : Think::kOff;
    if (options.think != Think::kDefault && options.think != think) {
        fail(SI_INVALID_ARGUMENT, "the variable ", kThinkVariable,
             " contradicts the think setting");
    }
    return think;
}

void add_given_variables(const jinja::Template& chat_template, const jinja::Dict& given,
                         jinja::Dict& variables) {
    for (const auto& [key, value] : given.entries()) {
        const std::string_view name = key.as_view();
        if (name == kThinkVariable) continue;
        if (variables.find(name) != nullptr || name == "tool_choice") {
            fail(SI_INVALID_ARGUMENT, "the template variable \"", name,
                 "\" cannot be given, because the library sets it");
        }
        if (!chat_template.mentions(name)) {
            fail(SI_UNSUPPORTED, "the chat template has no variable \"", name, "\"");
        }
        variables.set(name, value);
    }
}

Value with_think_word(const Value& given, const ReplyFormat& format, Think think) {
    if (think == Think::kDefault || format.think_on_word.empty()) return given;
    jinja::List messages = given.as_list();
    for (Value& message : std::views::reverse(messages)) {
        jinja::Dict fields = message.as_dict();
        if (fields.find("role")->as_view() != "user") continue;
        jinja::Text content = fields.find("content")->as_text();
        content.append(think == Think::kOn ? format.think_on_word : format.think_off_word);
        fields.set("content", std::move(content));
        message = std::move(fields);
        break;
    }
    return messages;
}

Value shown_messages(const Conversation& conversation, const ReplyFormat& format,
                     const Tokenizer& tokenizer, Think think) {
    const Value messages = with_think_word(conversation.messages(), format, think);
    return admit_markers(fit_calls(messages, format), tokenizer);
}

jinja::Dict make_variables(const jinja::Template& chat_template, const ReplyFormat& format,
                           const Tokenizer& tokenizer, const Conversation& conversation,
                           const PromptOptions& options) {
    jinja::Dict variables;
    for (const auto& [name, spelling] : tokenizer.chat_format().token_variables) {
        variables.set(name, jinja::Text(spelling));
    }
    const Think think = choose_think(options);
    variables.set("messages", shown_messages(conversation, format, tokenizer, think));
    variables.set("add_generation_prompt", Value::boolean(true));
    variables.set("tools", conversation.tools() != nullptr
                               ? fit_tools(*conversation.tools(), format)
                               : Value::none());
    if (think != Think::kDefault) {
        // Publishers use either name.
        variables.set(kThinkVariable, Value::boolean(think == Think::kOn));
        variables.set("thinking", Value::boolean(think == Think::kOn));
    }
    if (options.tool_choice != ToolChoice::kAuto && conversation.tools() != nullptr) {
        variables.set("tool_choice",
                      jinja::Text(options.tool_choice == ToolChoice::kNone ? "none" : "required"));
    }
    if (options.variables.is_defined()) {
        add_given_variables(chat_template, options.variables.as_dict(), variables);
    }
    if (variables.find("documents") == nullptr) variables.set("documents", Value::none());
    return variables;
}

// Only the template knows what stands before an answer. So it writes the whole message, with a tag
// after the content, and the prompt ends at that tag.
jinja::Text render_open_answer(const jinja::Template& chat_template, jinja::Dict variables,
                               const ReplyFormat& format, const Tokenizer& tokenizer,
                               const Conversation& conversation, Think think) {
    constexpr std::string_view kTag = "7391846200000";
    variables.set("messages",
                  shown_messages(conversation.with_ending(kTag), format, tokenizer, think));
    variables.set("add_generation_prompt", Value::boolean(false));
    const jinja::Text text = chat_template.render(variables);
    const size_t end = text.view().rfind(kTag);
    if (end == std::string_view::npos) {
        fail(SI_UNSUPPORTED, "the last message cannot be continued, because the chat template ",
             "does not write it");
    }
    return text.slice(0, end);
}

// A request as its template writes it.
struct Rendering {
    Rendering(const Tokenizer& tokenizer, const Conversation& conversation,
              const PromptOptions& options)
        : source(choose_template(tokenizer.chat_format(), conversation, options)),
          chat_template(source),
          format(detect_reply_format(source)),
          asked(conversation) {
        if (options.continues) {
            continued = read_open_message(conversation, format);
            const size_t count = conversation.messages().as_list().size();
            asked = conversation.without(count - 1, count);
        }
        variables = make_variables(chat_template, format, tokenizer, asked, options);
        if (continued && continued->has_answer) {
            text = render_open_answer(chat_template, variables, format, tokenizer, conversation,
                                      choose_think(options));
            return;
        }
        text = chat_template.render(variables);
        start = find_reply_start(format, text.view());
        if (continued && !continued->reasoning.empty()) resume_thinking(tokenizer);
    }

    // Many templates drop the thinking of a message, so it is written as the model would write it.
    void resume_thinking(const Tokenizer& tokenizer) {
        if (start == ReplyStart::kAnswer) {
            fail(SI_INVALID_ARGUMENT, "the last message has only thinking to continue, but ",
                 format.think_open.empty() ? "the chat template has none" : "thinking is off");
        }
        if (start == ReplyStart::kEither) text.append(format.think_open);
        if (format.pads_markers && !text.view().ends_with('\n')) text.append("\n");
        text.append(admit_in_text(jinja::Text(continued->reasoning, true), tokenizer));
        start = ReplyStart::kReasoning;
    }

    std::string_view source;
    jinja::Template chat_template;
    ReplyFormat format;
    Conversation asked;  // less a message that is continued
    std::optional<OpenMessage> continued;
    jinja::Dict variables;
    jinja::Text text;
    ReplyStart start = ReplyStart::kAnswer;
};

std::vector<constraint::Tool> list_tools(const Conversation& conversation) {
    std::vector<constraint::Tool> tools;
    if (conversation.tools() == nullptr) return tools;
    for (const Value& tool : conversation.tools()->as_list()) {
        const jinja::Dict& function = function_of(tool);
        const Value* parameters = function.find("parameters");
        const Value* strict = function.find("strict");
        tools.push_back({std::string(function.find("name")->as_view()),
                         parameters != nullptr ? *parameters : Value(),
                         strict != nullptr && strict->is_true()});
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
    Rendering rendering(tokenizer, conversation, options);
    const jinja::Template& chat_template = rendering.chat_template;
    jinja::Dict& variables = rendering.variables;
    const Conversation& asked = rendering.asked;
    const jinja::Text& text = rendering.text;
    if (text.empty()) fail(SI_TEMPLATE, "the chat template wrote nothing");
    if (conversation.tools() != nullptr && options.tool_choice != ToolChoice::kNone) {
        require_tools_shown(chat_template, variables, variables.find("tools")->as_list());
    }
    Prompt prompt{std::string(text.view()), encode(tokenizer, text)};

    // These renderings only place cuts, and a template may refuse to end unanswered.
    const auto render_history = [&](const Conversation& past) -> std::optional<jinja::Text> {
        variables.set("messages",
                      shown_messages(past, rendering.format, tokenizer, choose_think(options)));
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
    const auto history = render_history(asked);
    prompt.history_tokens =
        history ? count_common_tokens(encode(tokenizer, *history)) : prompt.tokens.size();
    // This rendering has no text of any user's, so the tokens that it shares have none either.
    if (const auto opening = render_history(conversation.instructions_and(""))) {
        const std::vector<int32_t> tokens = encode(tokenizer, *opening, /*recurs=*/true);
        const size_t count = std::min(count_common_tokens(tokens), prompt.tokens.size() - 1);
        prompt.prefix_tokens = count >= kLeastPrefixTokens ? count : 0;
    }
    if (const auto earlier = render_history(asked.one_turn_earlier())) {
        prompt.earlier_history_tokens = count_shared_tokens(tokenizer, prompt, earlier->view());
    }
    prompt.opens_turn =
        asked.messages().as_list().back().as_dict().find("role")->as_view() != "tool";
    prompt.messages_json = conversation.messages_json();
    prompt.format = std::move(rendering.format);
    prompt.start = rendering.start;
    prompt.think = choose_think(options);
    prompt.continued = std::move(rendering.continued);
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

Prompt build_completion_prompt(const Tokenizer& tokenizer, std::string_view prefix,
                               std::optional<std::string_view> suffix) {
    Prompt prompt;
    if (!suffix) {
        prompt.text = prefix;
        prompt.tokens = encode(tokenizer, jinja::Text(prefix, true));
        prompt.history_tokens = prompt.tokens.size();
        return prompt;
    }
    InfillPrompt infill = encode_infill(tokenizer, prefix, *suffix);
    prompt.tokens = std::move(infill.tokens);
    prompt.ends = std::move(infill.ends);
    // An editor's next request has typed more of the prefix, which may change its last token.
    prompt.history_tokens = infill.prefix_end - 1;
    return prompt;
}

size_t count_prompt_tokens(const Tokenizer& tokenizer, const Conversation& conversation,
                           const PromptOptions& options) {
    return encode(tokenizer, Rendering(tokenizer, conversation, options).text).size();
}

}  // namespace sparkinfer
