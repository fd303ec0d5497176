#include "chat/reply_guide.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace sparkinfer {
namespace {

bool accept_all(constraint::Matcher& matcher, std::span<const int32_t> tokens) {
    return std::ranges::all_of(tokens, [&](int32_t token) { return matcher.accept(token); });
}

}  // namespace

ReplyGuide::ReplyGuide(const ReplyFormat& format, const Tokenizer& tokenizer, Options options)
    : options_(std::move(options)),
      answers_(options_.answers),
      is_reasoning_(options_.start == ReplyStart::kReasoning) {
    if (!steers()) return;
    const auto encode = [&](const std::string& marker) {
        return tokenizer.encode(marker, {.parse_control = true});
    };
    mask_.resize(options_.mask_words);
    think_close_ = encode((format.pads_markers ? "\n" : "") + format.think_close);
    if (is_constrained()) answer_open_ = encode(format.answer_open);
    if (options_.start == ReplyStart::kEither && options_.think_budget != 0U) {
        think_open_ = encode(format.think_open);
    }
    close_spent_thinking();
}

bool ReplyGuide::steers() const {
    return is_constrained() || options_.call ||
           (options_.think_budget && options_.start != ReplyStart::kAnswer);
}

bool ReplyGuide::is_met() const {
    return !is_constrained() || std::ranges::any_of(answers_, &constraint::Matcher::is_complete);
}

bool ReplyGuide::admits(std::span<const int32_t> tokens) const {
    const auto fits = [&](constraint::Matcher matcher) {
        return accept_all(matcher, tokens) && matcher.is_complete();
    };
    return options_.call ? fits(*options_.call) : std::ranges::any_of(options_.answers, fits);
}

void ReplyGuide::begin_call(std::span<const int32_t> tokens) {
    call_ = options_.call;
    if (call_ && (!accept_all(*call_, tokens) || call_->is_complete())) call_.reset();
}

bool ReplyGuide::resume_answer(std::string_view text) {
    std::vector<constraint::Matcher> fitting;
    for (constraint::Matcher answer : answers_) {
        if (answer.accept_text(text)) fitting.push_back(std::move(answer));
    }
    if (fitting.empty()) return !is_constrained();
    answers_ = std::move(fitting);
    return true;
}

TokenMask ReplyGuide::allowed_tokens() {
    if (call_) {
        call_->fill_mask(mask_);
        return mask_;
    }
    if (forced_.empty() && (is_reasoning_ || !is_constrained())) return {};
    if (!forced_.empty() || answers_.empty()) {
        std::ranges::fill(mask_, 0);
    } else {
        answers_.front().fill_mask(mask_);
        for (const constraint::Matcher& other : std::span(answers_).subspan(1)) {
            other_mask_.resize(mask_.size());
            other.fill_mask(other_mask_);
            std::ranges::transform(mask_, other_mask_, mask_.begin(), std::bit_or());
        }
    }
    if (!forced_.empty()) allow(forced_.front());
    if (!think_open_.empty()) allow(think_open_.front());
    return mask_;
}

void ReplyGuide::advance(int32_t token, bool is_reasoning, bool has_opened_answer) {
    if (call_ && (!call_->accept(token) || call_->is_complete())) call_.reset();
    if (!forced_.empty()) {
        forced_ = forced_.subspan(1);
    } else if (is_reasoning_) {
        ++spent_;
    } else {
        follow_answer(token);
    }
    if (is_reasoning != std::exchange(is_reasoning_, is_reasoning)) {
        think_open_.clear();
        answers_ = options_.answers;
        forced_ = is_reasoning || has_opened_answer ? std::span<const int32_t>() : answer_open_;
    }
    close_spent_thinking();
}

void ReplyGuide::close_spent_thinking() {
    if (is_reasoning_ && forced_.empty() && options_.think_budget == spent_) forced_ = think_close_;
}

// Spelled with ordinary tokens, the opening of thinking and of a call may start alike.
void ReplyGuide::follow_answer(int32_t token) {
    for (auto answer = answers_.begin(); answer != answers_.end();) {
        answer = answer->accept(token) ? answer + 1 : answers_.erase(answer);
    }
    if (think_open_.empty()) return;
    think_open_.erase(think_open_.begin(),
                      token == think_open_.front() ? think_open_.begin() + 1 : think_open_.end());
}

void ReplyGuide::allow(int32_t token) {
    const auto id = static_cast<uint32_t>(token);
    mask_.at(id / 32) |= 1U << (id % 32);
}

}  // namespace sparkinfer
