#include "chat/answer_rules.h"

#include <algorithm>

#include "chat/constraint/regex.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

using constraint::Matcher;
using constraint::TextSet;
using constraint::Tool;

// Models write up to this many line breaks between their thinking and their answer.
constexpr uint32_t kMostPadding = 2;

std::span<const Tool> required_tools(const Prompt& prompt, const std::optional<std::string>& name) {
    if (prompt.tools.empty()) {
        fail(SI_INVALID_ARGUMENT, "a tool call is required, but the request has no tools");
    }
    if (!name) return prompt.tools;
    const auto tool = std::ranges::find(prompt.tools, *name, &Tool::name);
    if (tool == prompt.tools.end()) {
        fail(SI_INVALID_ARGUMENT, "the required tool \"", *name, "\" is not among the tools");
    }
    return {&*tool, 1};
}

TextSet texts_of_regex(std::string_view regex) {
    constraint::WorkBudget budget("it");
    TextSet texts;
    try {
        texts = constraint::texts_matching_whole(regex, budget);
    } catch (const Error& error) {
        fail(error.status(), "the regular expression ",
             error.status() == SI_UNSUPPORTED ? "cannot be enforced: " : "is not valid: ",
             error.what());
    }
    if (texts.empty()) fail(SI_INVALID_ARGUMENT, "no text matches the regular expression");
    return texts;
}

TextSet texts_of_choices(std::span<const std::string> choices) {
    constraint::WorkBudget budget("the list of choices");
    return TextSet::of(std::vector<std::string_view>(choices.begin(), choices.end()), budget);
}

// The parser drops the line breaks before an answer, unless the answer itself may start with one.
AnswerRules compile_texts(const TextSet& texts, const ReplyFormat& format,
                          const constraint::TokenIndex& index, std::string_view opening) {
    const TextSet::Move* move = constraint::move_from(texts.states().front().moves, '\n');
    const bool keeps_line_breaks = move != nullptr && move->first <= '\n';
    const uint32_t padding = format.pads_answer() && !keeps_line_breaks ? kMostPadding : 0;
    return {{Matcher::for_texts(index, texts, padding, opening)}, keeps_line_breaks};
}

AnswerRules compile_text_answer(const AnswerDemands& demands, const Prompt& prompt,
                                const constraint::TokenIndex& index) {
    const ReplyFormat& format = prompt.format;
    // The prompt has the header of an answer that is continued.
    const bool is_open = prompt.continued && prompt.continued->has_answer;
    const std::string opening = is_open ? "" : format.text_open;
    if (demands.schema_json) return {{Matcher::for_schema(index, *demands.schema_json, opening)}};
    if (demands.regex) return compile_texts(texts_of_regex(*demands.regex), format, index, opening);
    if (demands.choices.empty()) return {};
    return compile_texts(texts_of_choices(demands.choices), format, index, opening);
}

}  // namespace

std::vector<Tool> callable_tools(const Prompt& prompt) {
    if (prompt.tool_choice == ToolChoice::kNone) return {};
    if (!prompt.tools.empty() && prompt.format.call_start.empty()) {
        fail(
            SI_UNSUPPORTED,
            "the chat template has no known form of tool calls, so a call would arrive as text; "
            "give a template with a supported form, send no tools, or set the tool choice to none");
    }
    return prompt.tools;
}

AnswerRules compile_answers(const Prompt& prompt, const AnswerDemands& demands,
                            const constraint::TokenIndex& index) {
    const std::vector<Tool> tools = callable_tools(prompt);
    const auto call_of = [&](std::span<const Tool> allowed) {
        constraint::CallForm form = prompt.format.call;
        form.call_open.insert(0, prompt.format.before_calls);
        form.call_close += prompt.format.after_calls;
        return Matcher::for_call(index, allowed, form);
    };
    if (prompt.tool_choice == ToolChoice::kRequired) {
        return {{call_of(required_tools(prompt, demands.tool_name))}};
    }
    if (demands.tool_name) {
        fail(SI_INVALID_ARGUMENT, "tool_name needs a tool_choice that requires a call");
    }
    AnswerRules rules = compile_text_answer(demands, prompt, index);
    const bool is_free = rules.answers.empty();
    if (tools.empty() || (is_free && std::ranges::none_of(tools, &Tool::is_strict))) return rules;
    try {
        if (is_free) {
            rules.call = Matcher::for_call(index, tools, prompt.format.call);
        } else {
            rules.answers.push_back(call_of(tools));
        }
    } catch (const Error& error) {
        fail(error.status(),
             is_free ? "with a strict tool, all calls are constrained, and "
                     : "with a constrained answer, tool calls are constrained too, and ",
             error.what());
    }
    return rules;
}

}  // namespace sparkinfer
