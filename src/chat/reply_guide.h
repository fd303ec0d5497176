// Decides which tokens a reply may take next: it closes thinking that has spent its budget, and
// then keeps the answer to a constraint.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "chat/constraint/constraint.h"
#include "chat/reply_format.h"
#include "runtime/job.h"

namespace sparkinfer {

class ReplyGuide {
public:
    struct Options {
        ReplyStart start = ReplyStart::kAnswer;
        std::optional<uint32_t> think_budget = {};
        std::vector<constraint::Matcher> answers = {};  // the answer follows one; none is free
        size_t mask_words = 0;
        std::optional<constraint::Matcher> call = {};  // for the calls within a free answer
    };

    ReplyGuide(const ReplyFormat& format, const Tokenizer& tokenizer, Options options);

    [[nodiscard]] bool is_constrained() const { return !options_.answers.empty(); }
    // False if every mask would be empty.
    [[nodiscard]] bool steers() const;
    [[nodiscard]] bool is_met() const;
    // Whether the constraint would have allowed these tokens as the whole answer, or as one call.
    [[nodiscard]] bool admits(std::span<const int32_t> tokens) const;

    // Takes `text` as the start of the answer. False, and no change, if the constraint forbids it.
    [[nodiscard]] bool resume_answer(std::string_view text);
    // Holds a call to its tool, if the tokens with which it has begun are as the template has them.
    void begin_call(std::span<const int32_t> tokens);
    // Valid until the next call.
    TokenMask allowed_tokens();
    // The two flags are the reply's state after the token.
    void advance(int32_t token, bool is_reasoning, bool has_opened_answer);

private:
    void close_spent_thinking();
    void follow_answer(int32_t token);
    void allow(int32_t token);

    Options options_;
    std::vector<int32_t> think_close_, answer_open_;
    std::span<const int32_t> forced_;           // the rest of one of those two
    std::vector<int32_t> think_open_;           // the rest of it, while the model may be writing it
    std::vector<constraint::Matcher> answers_;  // those that the text so far fits
    std::optional<constraint::Matcher> call_;   // the call that is being written
    bool is_reasoning_;
    uint32_t spent_ = 0;
    std::vector<uint32_t> mask_, other_mask_;
};

}  // namespace sparkinfer
