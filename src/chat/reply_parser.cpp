#include "chat/reply_parser.h"

#include <utility>

#include "chat/blanks.h"
#include "chat/call_parser.h"
#include "chat/control_marks.h"

namespace sparkinfer {
namespace {

constexpr std::string_view kPadding = "\n";
constexpr std::string_view kBareSeparators = " \t\r\n;";

}  // namespace

ReplyParser::ReplyParser(const ReplyFormat& format, const Tokenizer& tokenizer, Options options)
    : format_(mark_controls(format, tokenizer)),
      options_(std::move(options)),
      answer_markers_(format_.frames),
      part_(options_.start == ReplyStart::kEither      ? Part::kStart
            : options_.start == ReplyStart::kReasoning ? Part::kReasoning
                                                       : Part::kGap),
      drops_padding_(format.pads_markers && !format.think_close.empty()) {
    if (!options_.tools.empty() && !format_.call_start.empty()) {
        answer_markers_.push_back(format_.call_start);
    }
}

std::vector<Event> ReplyParser::push(std::string_view bytes) {
    held_ += decoder_.push(bytes);
    return parse();
}

std::vector<Event> ReplyParser::push_control(std::string_view spelling) {
    if (!uses_control(format_, spelling)) return {};
    held_ += decoder_.finish() + mark_control(spelling);
    return parse();
}

std::vector<Event> ReplyParser::finish() {
    held_ += decoder_.finish();
    is_finished_ = true;
    return parse();
}

std::vector<Event> ReplyParser::parse() {
    for (bool has_more = true; has_more;) {
        if (drops_padding_) held_ = trim_left(held_, kPadding);
        if (held_.empty()) break;
        drops_padding_ = false;
        switch (part_) {
            case Part::kStart: has_more = read_start(); break;
            case Part::kReasoning: has_more = read_reasoning(); break;
            case Part::kGap: has_more = read_gap(); break;
            case Part::kText: has_more = read_text(); break;
            case Part::kCall: has_more = read_call(); break;
        }
    }
    return std::exchange(events_, {});
}

bool ReplyParser::read_start() {
    const std::string_view text = trim_left(held_);
    if (text.starts_with(format_.think_open)) {
        held_ = text.substr(format_.think_open.size());
        part_ = Part::kReasoning;
        drops_padding_ = format_.pads_markers;
        return true;
    }
    if (!is_finished_ && format_.think_open.starts_with(text)) return false;
    part_ = Part::kGap;
    return true;
}

bool ReplyParser::read_reasoning() {
    const Found found = find_marker({&format_.think_close, 1});
    release(EventKind::kReasoning, found, format_.pads_markers && (found.marker || !is_finished_));
    if (found.marker == nullptr) return false;
    held_.erase(0, held_.find(*found.marker) + found.marker->size());
    if (options_.is_constrained) {
        // The constraint has not seen the rest of this token, so it cannot join the answer.
        held_ += decoder_.finish();
        emit(EventKind::kReasoning, std::string(trim(std::exchange(held_, {}))));
    }
    part_ = Part::kGap;
    drops_padding_ = format_.pads_markers;
    return true;
}

// White space here is text only if text follows it.
bool ReplyParser::read_gap() {
    const bool parts_bare_calls = follows_call_ && format_.calls_are_bare;
    const size_t blanks =
        held_.size() - trim_left(held_, parts_bare_calls ? kBareSeparators : kBlanks).size();
    const Found found = find_marker(answer_markers_);
    if (found.begin == blanks && !answer_markers_.empty()) {
        if (found.marker != nullptr) {
            enter_marker(found);
            return true;
        }
        if (!is_finished_ || (follows_call_ && blanks == held_.size())) return false;
    }
    part_ = Part::kText;
    return true;
}

bool ReplyParser::read_text() {
    const bool seeks_markers = !options_.is_constrained && !format_.calls_are_bare;
    const Found found = seeks_markers ? find_marker(answer_markers_) : Found{held_.size()};
    const bool may_pad_marker = format_.pads_markers && seeks_markers && !answer_markers_.empty() &&
                                (found.marker != nullptr || !is_finished_);
    release(EventKind::kText, found, may_pad_marker || format_.pads_end);
    if (found.marker == nullptr) return false;
    enter_marker({held_.find(*found.marker), found.marker});
    return true;
}

bool ReplyParser::read_call() {
    const std::string& end = format_.call_end;
    for (size_t at = 0; (at = held_.find(end, call_searched_)) != std::string::npos;) {
        const size_t length = call_searched_ = at + end.size();
        ParsedCall call =
            parse_call(std::string_view(held_).substr(0, length), format_, options_.tools);
        if (call.state == ParsedCall::State::kUnfinished) continue;
        has_cut_call_ = false;
        if (call.state == ParsedCall::State::kMalformed) {
            give_up_call(length);
            return true;
        }
        events_.push_back({.kind = EventKind::kToolCall,
                           .text = std::move(call.arguments),
                           .tool_name = std::move(call.name)});
        held_.erase(0, length);
        part_ = Part::kGap;
        follows_call_ = true;
        return true;
    }
    if (held_.size() > call_searched_ + end.size()) call_searched_ = held_.size() - end.size();
    if (!has_cut_call_) {
        has_cut_call_ = !format_.calls_are_bare || held_.find("\"name\"") != std::string::npos;
    }
    if (is_finished_) give_up_call(held_.size());
    return false;
}

ReplyParser::Found ReplyParser::find_marker(std::span<const std::string> markers) const {
    for (size_t begin = 0; begin < held_.size(); ++begin) {
        const std::string_view rest = std::string_view(held_).substr(begin);
        for (const std::string& marker : markers) {
            if (rest.starts_with(marker)) return {begin, &marker};
            // When the reply is cut, the start of a marker is text unless it is a control token.
            if (marker.starts_with(rest) && (!is_finished_ || rest.starts_with(kControlOpen))) {
                return {begin};
            }
        }
        if (rest.starts_with(kControlOpen)) begin += rest.find(kControlClose);
    }
    return {held_.size()};
}

void ReplyParser::enter_marker(const Found& found) {
    if (*found.marker != format_.call_start) {
        held_.erase(0, found.begin + found.marker->size());
        return;
    }
    call_padding_ = held_.substr(0, found.begin);
    held_.erase(0, found.begin);
    call_searched_ = format_.call_start.size();
    part_ = Part::kCall;
}

// Gives the text before `found`, less the line breaks at its end if they may be padding.
void ReplyParser::release(EventKind kind, const Found& found, bool holds_padding) {
    std::string_view text = std::string_view(held_).substr(0, found.begin);
    if (holds_padding) text = trim_right(text, kPadding);
    emit(kind, remove_controls(text));
    held_.erase(0, text.size());
}

void ReplyParser::give_up_call(size_t length) {
    emit(EventKind::kText, call_padding_ + spell_controls(held_.substr(0, length)));
    held_.erase(0, length);
    part_ = Part::kText;
}

void ReplyParser::emit(EventKind kind, std::string text) {
    if (!text.empty()) events_.push_back({.kind = kind, .text = std::move(text)});
}

}  // namespace sparkinfer
