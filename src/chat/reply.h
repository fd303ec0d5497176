// One reply: sampled tokens in, events out.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "chat/answer_rules.h"
#include "chat/event.h"
#include "chat/prompt.h"
#include "chat/reply_guide.h"
#include "chat/reply_parser.h"
#include "chat/reply_text.h"
#include "runtime/job.h"

namespace sparkinfer {

struct ReplyOptions {
    si_sampler sampler = kGreedySampler;
    std::vector<float> bias = {};  // empty, or one for each logit
    std::vector<std::string> stops = {};
    uint32_t max_tokens = 0;  // 0: until the context is full
    bool ignore_end = false;
    bool reuse = true;
    bool only_warms = false;
    bool logprobs = false;
    uint32_t top_logprobs = 0;
    std::optional<uint32_t> think_budget = {};
    AnswerDemands answer = {};
    bool one_call = false;  // the first call ends the reply
    std::chrono::steady_clock::time_point sent_at = std::chrono::steady_clock::now();
};

// What a reply needs to know of its model. Cheap to copy.
struct ReplyVocabulary {
    ReplyVocabulary(const Tokenizer& words, uint32_t logits)
        : tokenizer(words), logit_count(logits), index(words, logits) {}

    Tokenizer tokenizer;
    uint32_t logit_count;
    constraint::TokenIndex index;
};

class Reply {
public:
    // The context has `room` for that many tokens. Fails if the options do not suit the prompt.
    Reply(Prompt prompt, ReplyOptions options, const ReplyVocabulary& vocabulary, uint32_t room);
    Reply(const Reply&) = delete;
    Reply& operator=(const Reply&) = delete;

    // All but the sequence and the observer. It points into the reply.
    [[nodiscard]] Job job() const;
    [[nodiscard]] const ReplyCounts& counts() const { return counts_; }
    [[nodiscard]] bool is_constrained() const { return guide_.is_constrained(); }

    void note_progress(size_t reused, size_t processed);
    TokenMask allowed_tokens() { return guide_.allowed_tokens(); }
    // The events that the token releases, which never include the end.
    std::vector<Event> take(const SampledToken& token);

    [[nodiscard]] EndReason end_reason() const { return end_reason_; }  // none until it ends
    [[nodiscard]] bool is_cut_short() const;

private:
    [[nodiscard]] bool admits_calls(std::string_view text) const;
    void ban_calls(uint32_t logit_count);
    void resume(const OpenMessage& message);
    void drop_repeated(Event& part);
    void guide_new_call();
    void note_time();
    [[nodiscard]] bool is_end(int32_t token) const;
    [[nodiscard]] bool has_all_calls() const { return options_.one_call && call_count_ > 0; }
    void add_parts(std::vector<Event> parts, std::vector<Event>& events);

    Tokenizer tokenizer_;
    Prompt prompt_;
    ReplyOptions options_;
    AnswerRules rules_;
    ReplyGuide guide_;
    ReplyParser parser_;
    ReplyText answer_;
    ReplyCounts counts_;
    uint32_t limit_;
    uint32_t call_count_ = 0;
    bool is_in_call_ = false;  // kept up only for strict tools
    std::string repeated_;     // the end of a continued message, which the parser has yet to give
    EndReason end_reason_ = EndReason::kNone;
};

}  // namespace sparkinfer
