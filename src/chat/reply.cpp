#include "chat/reply.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "platform/error.h"

namespace sparkinfer {
namespace {

using constraint::Matcher;
using constraint::Tool;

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

ReplyFormat format_to_parse(const Prompt& prompt, const ReplyOptions& options) {
    ReplyFormat format = prompt.format;
    if (options.ignore_end) format.spelled_end.clear();
    return format;
}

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

std::vector<Matcher> compile_answers(const Prompt& prompt, const ReplyOptions& options,
                                     const constraint::TokenIndex& index) {
    const std::vector<Tool> tools = callable_tools(prompt);
    const auto call_of = [&](std::span<const Tool> allowed) {
        constraint::CallForm form = prompt.format.call;
        form.call_open.insert(0, prompt.format.before_calls);
        form.call_close += prompt.format.after_calls;
        return Matcher::for_call(index, allowed, form);
    };
    if (prompt.tool_choice == ToolChoice::kRequired) {
        return {call_of(required_tools(prompt, options.tool_name))};
    }
    if (options.tool_name) {
        fail(SI_INVALID_ARGUMENT, "tool_name needs a tool_choice that requires a call");
    }
    if (!options.schema_json) return {};
    std::vector answers = {Matcher::for_schema(index, *options.schema_json)};
    try {
        if (!tools.empty()) answers.push_back(call_of(tools));
    } catch (const Error& error) {
        fail(error.status(), "with a schema, tool calls are constrained too, and ", error.what());
    }
    return answers;
}

Event describe_token(const SampledToken& token, const Tokenizer& tokenizer) {
    Utf8Decoder decoder;
    std::string text = decoder.push(tokenizer.token_bytes(token.id));
    return {.kind = EventKind::kLogprobs,
            .text = text.append(decoder.finish()),
            .token = token.id,
            .logprob = token.logprob,
            .top_tokens = {token.top_tokens.begin(), token.top_tokens.end()},
            .top_logprobs = {token.top_logprobs.begin(), token.top_logprobs.end()}};
}

void add_text(std::string text, std::vector<Event>& events) {
    if (!text.empty()) events.push_back({.kind = EventKind::kText, .text = std::move(text)});
}

// Distinct within a conversation, and the same when a request is repeated.
std::string make_call_id(size_t conversation_hash, uint32_t index) {
    std::array<char, 2 * sizeof(size_t)> digits{};
    char* end = std::to_chars(digits.begin(), digits.end(), conversation_hash, 16).ptr;
    return concat("call_", std::string_view(digits.data(), end), "_", index);
}

}  // namespace

Reply::Reply(Prompt prompt, ReplyOptions options, const ReplyVocabulary& vocabulary, uint32_t room)
    : tokenizer_(vocabulary.tokenizer),
      prompt_(std::move(prompt)),
      options_(std::move(options)),
      guide_(prompt_.format, tokenizer_,
             {.start = prompt_.start,
              .think_budget = options_.think_budget,
              .answers = compile_answers(prompt_, options_, vocabulary.index),
              .mask_words = mask_words(vocabulary.logit_count)}),
      parser_(format_to_parse(prompt_, options_), tokenizer_,
              {prompt_.start, callable_tools(prompt_), guide_.is_constrained(),
               [this](std::string_view text) { return admits_calls(text); }}),
      answer_(options_.stops),
      counts_{.prompt = static_cast<uint32_t>(prompt_.tokens.size()),
              .dropped_messages = prompt_.dropped_messages},
      limit_(options_.max_tokens != 0 ? std::min(options_.max_tokens, room) : room) {
    if (prompt_.tool_choice == ToolChoice::kNone) ban_calls(vocabulary.logit_count);
    if (options_.only_warms) end_reason_ = EndReason::kWarmed;
}

// Thinking is free, so a call that was written there has not been held to the constraint yet.
bool Reply::admits_calls(std::string_view text) const {
    if (!guide_.is_constrained()) return true;
    const ReplyFormat& format = prompt_.format;
    return guide_.admits(tokenizer_.encode(concat(format.before_calls, text, format.after_calls),
                                           {.parse_control = true}));
}

// A model that sees tools tends to call them, and the call would be the answer's text.
void Reply::ban_calls(uint32_t logit_count) {
    if (prompt_.tools.empty() || prompt_.format.calls_are_bare) return;
    const std::optional<int32_t> token = tokenizer_.find(prompt_.format.call_start);
    if (!token || static_cast<uint32_t>(*token) >= logit_count) return;
    options_.bias.resize(logit_count);
    options_.bias[static_cast<size_t>(*token)] = -INFINITY;
}

Job Reply::job() const {
    return {.tokens = prompt_.tokens,
            .start = options_.reuse ? JobStart::kReuse : JobStart::kAfresh,
            .prefix_tokens = prompt_.prefix_tokens,
            .checkpoint_at = std::min(prompt_.history_tokens, prompt_.tokens.size() - 1),
            .checkpoint_opens_turn = prompt_.opens_turn,
            .earlier_checkpoint_at = prompt_.earlier_history_tokens,
            .generate = options_.only_warms ? 0 : limit_,
            .sampler = options_.sampler,
            .bias = options_.bias,
            .steered = guide_.steers(),
            .logprobs = options_.logprobs,
            .top_logprobs = options_.top_logprobs};
}

void Reply::note_progress(size_t reused, size_t processed) {
    counts_.reused = static_cast<uint32_t>(reused);
    counts_.processed = static_cast<uint32_t>(processed);
}

std::vector<Event> Reply::take(const SampledToken& token) {
    ++counts_.generated;
    counts_.drafted += token.drafted;
    counts_.accepted += token.was_drafted ? 1 : 0;
    std::vector<Event> events;
    if (options_.logprobs) events.push_back(describe_token(token, tokenizer_));

    const std::string_view bytes = tokenizer_.token_bytes(token.id);
    if (!options_.ignore_end && tokenizer_.is_end(token.id)) {
        end_reason_ = EndReason::kEndOfTurn;
    } else if (!tokenizer_.is_control(token.id)) {
        add_parts(parser_.push(bytes), events);
    } else if (answer_.is_stop_string(bytes)) {
        end_reason_ = EndReason::kStopString;
    } else {
        add_parts(parser_.push_control(bytes), events);
    }
    guide_.advance(token.id, parser_.is_reasoning(), parser_.has_opened_answer());

    if (parser_.has_ended()) end_reason_ = EndReason::kEndOfTurn;
    if (end_reason_ == EndReason::kNone && counts_.generated == limit_) {
        end_reason_ =
            limit_ == options_.max_tokens ? EndReason::kTokenLimit : EndReason::kContextFull;
    }
    if (end_reason_ != EndReason::kNone) {
        add_parts(parser_.finish(end_reason_ == EndReason::kEndOfTurn), events);
        add_text(answer_.finish(), events);
    }
    if (answer_.is_stopped()) end_reason_ = EndReason::kStopString;
    if (end_reason_ == EndReason::kEndOfTurn && call_count_ > 0) {
        end_reason_ = EndReason::kToolCalls;
    }
    return events;
}

bool Reply::is_cut_short() const {
    if (options_.only_warms) return false;
    if (prompt_.tool_choice == ToolChoice::kRequired) return call_count_ == 0;
    if (!guide_.is_constrained()) return parser_.has_cut_call();
    // A stop string is taken out of the text, even where it completed the value.
    return call_count_ == 0 && (!guide_.is_met() || answer_.is_stopped());
}

// Stop strings are looked for in the answer's text alone.
void Reply::add_parts(std::vector<Event> parts, std::vector<Event>& events) {
    for (Event& part : parts) {
        if (part.kind == EventKind::kText) {
            add_text(answer_.push(part.text), events);
            continue;
        }
        if (part.kind == EventKind::kToolCall) {
            add_text(answer_.finish(), events);
            if (answer_.is_stopped()) return;
            part.tool_call_id =
                make_call_id(std::hash<std::string>()(prompt_.messages_json), call_count_++);
        }
        events.push_back(std::move(part));
    }
}

}  // namespace sparkinfer
