#include "chat/reply.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "chat/call_history.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

ReplyFormat format_to_parse(const Prompt& prompt, const ReplyOptions& options) {
    ReplyFormat format = prompt.format;
    if (options.ignore_end) format.spelled_end.clear();
    return format;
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
      rules_(compile_answers(prompt_, options_.answer, vocabulary.index)),
      guide_(prompt_.format, tokenizer_,
             {.start = prompt_.start,
              // Some templates have no switch, and then thinking is closed as soon as it opens.
              .think_budget = prompt_.think == Think::kOff ? 0 : options_.think_budget,
              .answers = rules_.answers,
              .mask_words = mask_words(vocabulary.logit_count),
              .call = rules_.call}),
      parser_(
          format_to_parse(prompt_, options_), tokenizer_,
          {prompt_.start, callable_tools(prompt_), guide_.is_constrained(),
           [this](std::string_view text) { return admits_calls(text); }, rules_.keeps_line_breaks}),
      answer_(options_.stops),
      counts_{.prompt = static_cast<uint32_t>(prompt_.tokens.size()),
              .dropped_messages = prompt_.dropped_messages},
      limit_(options_.max_tokens != 0 ? std::min(options_.max_tokens, room) : room) {
    if (prompt_.tool_choice == ToolChoice::kNone) ban_calls(vocabulary.logit_count);
    if (prompt_.continued) resume(*prompt_.continued);
    guide_new_call();
    if (options_.only_warms) end_reason_ = EndReason::kWarmed;
}

void Reply::resume(const OpenMessage& message) {
    if (!message.has_answer || guide_.resume_answer(message.content)) {
        repeated_ = parser_.resume(message.open_text());
    } else if (prompt_.tool_choice != ToolChoice::kRequired) {
        // A required call, on the other hand, may follow any text.
        fail(SI_INVALID_ARGUMENT, "the message to continue is not the start of any answer that ",
             "the schema, regular expression or choices allow");
    }
}

// The reader already has the continued message, so events must not give any of it again.
void Reply::drop_repeated(Event& part) {
    if (part.kind == EventKind::kToolCall) {
        part.reclaimed_bytes = std::exchange(repeated_, {}).size();
        return;
    }
    const bool is_open_part = (part.kind == EventKind::kText) == prompt_.continued->has_answer;
    const size_t length = std::min(part.text.size(), repeated_.size());
    if (is_open_part && part.text.compare(0, length, repeated_, 0, length) == 0) {
        part.text.erase(0, length);
        repeated_.erase(0, length);
    } else {
        repeated_.clear();  // The parser has dropped it as padding.
    }
}

void Reply::guide_new_call() {
    if (!rules_.call) return;
    const std::optional<std::string> text = parser_.begun_call();
    if (text && !is_in_call_) guide_.begin_call(tokenizer_.encode(*text, {.parse_control = true}));
    is_in_call_ = text.has_value();
}

void Reply::note_time() {
    const std::chrono::duration<double> elapsed =
        std::chrono::steady_clock::now() - options_.sent_at;
    if (counts_.generated == 0) {
        counts_.prompt_seconds = elapsed.count();
    } else {
        counts_.generation_seconds = elapsed.count() - counts_.prompt_seconds;
    }
}

bool Reply::is_end(int32_t token) const {
    return tokenizer_.is_end(token) || std::ranges::find(prompt_.ends, token) != prompt_.ends.end();
}

// Thinking is free, so a call that was written there has not been held to the constraint yet.
bool Reply::admits_calls(std::string_view text) const {
    if (rules_.call) return guide_.admits(tokenizer_.encode(text, {.parse_control = true}));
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
    note_time();
    counts_.reused = static_cast<uint32_t>(reused);
    counts_.processed = static_cast<uint32_t>(processed);
}

std::vector<Event> Reply::take(const SampledToken& token) {
    note_time();
    const bool was_reasoning = parser_.is_reasoning();
    ++counts_.generated;
    counts_.drafted += token.drafted;
    counts_.accepted += token.was_drafted ? 1 : 0;
    std::vector<Event> events;
    if (options_.logprobs) events.push_back(describe_token(token, tokenizer_));

    const std::string_view bytes = tokenizer_.token_bytes(token.id);
    if (!options_.ignore_end && is_end(token.id)) {
        end_reason_ = EndReason::kEndOfTurn;
    } else if (!tokenizer_.is_control(token.id)) {
        add_parts(parser_.push(bytes), events);
    } else if (answer_.is_stop_string(bytes)) {
        end_reason_ = EndReason::kStopString;
    } else {
        add_parts(parser_.push_control(bytes), events);
    }
    guide_.advance(token.id, parser_.is_reasoning(), parser_.has_opened_answer());
    guide_new_call();
    if (was_reasoning || parser_.is_reasoning()) ++counts_.reasoning;

    if (parser_.has_ended() || has_all_calls()) end_reason_ = EndReason::kEndOfTurn;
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
    if (options_.only_warms || has_all_calls()) return false;
    if (prompt_.tool_choice == ToolChoice::kRequired) return call_count_ == 0;
    if (!guide_.is_constrained()) return parser_.has_cut_call();
    // A stop string is taken out of the text, even where it completed the value.
    return call_count_ == 0 && (!guide_.is_met() || answer_.is_stopped());
}

// Stop strings are looked for in the answer's text alone.
void Reply::add_parts(std::vector<Event> parts, std::vector<Event>& events) {
    for (Event& part : parts) {
        if (has_all_calls()) return;
        if (!repeated_.empty()) drop_repeated(part);
        if (part.text.empty()) continue;
        if (part.kind == EventKind::kText) {
            add_text(answer_.push(part.text), events);
            continue;
        }
        if (part.kind == EventKind::kToolCall) {
            add_text(answer_.finish(), events);
            if (answer_.is_stopped()) return;
            is_in_call_ = false;  // The same token may begin the next one.
            part.tool_call_id = fit_call_id(
                make_call_id(std::hash<std::string>()(prompt_.messages_json), call_count_++),
                prompt_.format);
        }
        events.push_back(std::move(part));
    }
}

}  // namespace sparkinfer
