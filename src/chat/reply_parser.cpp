#include "chat/reply_parser.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "chat/blanks.h"
#include "chat/control_marks.h"
#include "chat/message_header.h"
#include "formats/name_list.h"

namespace sparkinfer {
namespace {

using Verdict = CallHeads::Verdict;

constexpr std::string_view kPadding = "\n";
constexpr std::string_view kBareSeparators = " \t\r\n;";

// Less those that the format lacks.
std::vector<std::string> present(std::vector<std::string> markers) {
    std::erase(markers, "");
    return markers;
}

std::vector<std::string> joined(std::vector<std::string> first, std::span<const std::string> more) {
    first.insert(first.end(), more.begin(), more.end());
    return first;
}

bool is_among(const std::string& marker, std::span<const std::string> markers) {
    return std::ranges::find(markers, marker) != markers.end();
}

std::vector<std::string> call_markers_and_frames(const ReplyFormat& format, bool has_tools) {
    if (!has_tools || format.has_headers()) return format.frames;
    return joined(present({format.call_start, format.inner_start}), format.frames);
}

// Whether a control token's name says that it marks thinking or a call.
bool names_private_part(std::string_view spelling) {
    std::string name(spelling);
    for (char& byte : name) {
        if (byte >= 'A' && byte <= 'Z') byte = static_cast<char>(byte - 'A' + 'a');
    }
    return is_listed(name,
                     "*think* *thought* *reason* *channel* *tool* *call* *function* *action*");
}

bool closes_part(std::string_view spelling) {
    return is_listed(spelling, "*/* *end* *END*") ||
           (spelling.ends_with("|>") && !spelling.starts_with("<|"));
}

}  // namespace

ReplyParser::ReplyParser(const ReplyFormat& format, const Tokenizer& tokenizer, Options options)
    : format_(mark_controls(format, tokenizer)),
      options_(std::move(options)),
      heads_(format_, options_.tools),
      think_ends_(format_.has_headers() ? format_.part_starts
                                        : present({format_.think_close, format_.answer_open})),
      answer_markers_(
          joined(call_markers_and_frames(format_, !options_.tools.empty()), format_.part_starts)),
      reasoning_markers_(
          joined(think_ends_, call_markers_and_frames(format_, !options_.tools.empty()))),
      input_(present({format_.spelled_end})),
      part_(options_.start == ReplyStart::kEither ? Part::kStart : Part::kReasoning),
      is_thinking_(options_.start == ReplyStart::kReasoning),
      drops_padding_(format.pads_answer() && (is_thinking_ || !options_.keeps_line_breaks)) {
    if (options_.start == ReplyStart::kAnswer) begin_answer();
}

std::string ReplyParser::resume(std::string_view text) {
    held_ = text;
    parse();
    events_.clear();
    const std::string padding = part_ == Part::kCall ? call_.padding : "";
    return doubt_.written + padding + held_;
}

std::vector<Event> ReplyParser::push(std::string_view bytes) {
    const std::string text = input_.push(bytes);
    if (is_in_unknown_part_) {
        emit(EventKind::kReasoning, text);
        return std::exchange(events_, {});
    }
    held_ += text;
    // Reading a run of white space again for each of its tokens would take quadratic time.
    if (!waits_past_blanks_ || !trim_left(text, held_blanks()).empty()) parse();
    return std::exchange(events_, {});
}

std::vector<Event> ReplyParser::push_control(std::string_view spelling) {
    if (spelling == format_.spelled_end) return push(spelling);
    if (uses_control(format_, spelling)) {
        take_input();
        is_in_unknown_part_ = false;
        held_ += mark_control(spelling);
    } else if (names_private_part(spelling) && !is_thinking_ && part_ != Part::kCall) {
        take_input();
        is_in_unknown_part_ = !closes_part(spelling);
    } else {
        return {};
    }
    parse();
    return std::exchange(events_, {});
}

std::vector<Event> ReplyParser::finish(bool ends_turn) {
    take_input();
    is_finished_ = true;
    parse();
    if (ends_turn)
        std::ranges::move(std::exchange(closed_doubt_, {}).calls, std::back_inserter(events_));
    reject_closed_doubt();
    if (!doubt_.written.empty()) {
        const bool needs_check = options_.admits_calls && !doubt_.calls.empty();
        if (ends_turn && (!needs_check || options_.admits_calls(doubt_.call_text))) {
            confirm_doubt();
        } else {
            has_cut_call_ = !is_thinking_;
            reject_doubt();
            parse();
        }
    }
    return std::exchange(events_, {});
}

std::optional<std::string> ReplyParser::begun_call() const {
    if (part_ == Part::kStart && format_.has_headers()) {
        const std::string_view header = skip_message_break(held_, format_);
        if (header.starts_with(format_.call_start)) return spell_controls(header);
    }
    if (part_ != Part::kCall || is_thinking_) return std::nullopt;
    // A brace or an inner marker may just as well be text, until a tool's name follows.
    if ((format_.calls_are_bare || call_.lacks_opener) && call_.verdict != Verdict::kCall)
        return std::nullopt;
    return spell_controls(call_.lacks_opener ? add_opener(held_, format_) : with_own_head(held_));
}

bool ReplyParser::has_cut_call() const {
    if (part_ != Part::kCall || is_thinking_) return has_cut_call_;
    if (call_.lacks_opener) return has_cut_call_ || call_.verdict == Verdict::kCall;
    return !format_.calls_are_bare || held_.find("\"name\"") != std::string::npos;
}

void ReplyParser::take_input() {
    if (is_in_unknown_part_) {
        emit(EventKind::kReasoning, input_.finish());
    } else {
        held_ += input_.finish();
    }
}

void ReplyParser::parse() {
    for (bool has_more = true; has_more;) {
        if (drops_padding_) held_ = trim_left(held_, kPadding);
        if (held_.empty()) break;
        drops_padding_ = false;
        switch (part_) {
            case Part::kStart:
                has_more = format_.has_headers() ? read_header() : read_start();
                break;
            case Part::kReasoning: has_more = read_reasoning(); break;
            case Part::kGap: has_more = read_gap(); break;
            case Part::kText: has_more = read_text(); break;
            case Part::kCall: has_more = read_call(); break;
        }
    }
    waits_past_blanks_ =
        !held_.empty() && (part_ == Part::kCall || trim_left(held_, held_blanks()).empty());
}

bool ReplyParser::read_start() {
    const std::string_view text = trim_left(held_);
    const bool may_grow = !is_finished_ && text.size() < format_.think_open.size();
    if (may_grow && format_.think_open.starts_with(text)) return false;
    // A channel with another name than that of thinking is no answer either.
    for (const std::string& opener : joined({format_.think_open}, format_.part_starts)) {
        if (!text.starts_with(opener)) continue;
        held_ = text.substr(opener.size());
        begin_reasoning();
        return true;
    }
    begin_answer();
    return true;
}

bool ReplyParser::read_header() {
    if (!starts_header(held_, format_, !is_finished_)) {
        begin_answer();
        return true;
    }
    const size_t end = held_.find(format_.header_end);
    if (end == std::string::npos && !is_finished_) return false;
    const MessageHeader header = read_message_header(std::string_view(held_).substr(0, end));
    const bool is_call = header.function && !options_.tools.empty();
    if (is_call) held_ = skip_message_break(held_, format_);
    if (end == std::string::npos) {
        has_cut_call_ = is_call;
        if (is_call || !is_cut_header(held_, format_)) {
            emit(is_call ? EventKind::kText : EventKind::kReasoning, spell_controls(held_));
        }
        held_.clear();
        return false;
    }
    const size_t length = held_.find(format_.header_end) + format_.header_end.size();
    if (is_call) {
        call_ = {.padding = "",
                 .verdict = Verdict::kCall,
                 .ends = joined({format_.call_end}, format_.part_starts),
                 .searched = length,
                 .head = format_.call.call_open + *header.function + format_.call.name_close,
                 .head_length = length};
        part_ = Part::kCall;
        return true;
    }
    held_.erase(0, length);
    if (header.is_answer) {
        begin_answer();
    } else {
        begin_reasoning();
    }
    return true;
}

bool ReplyParser::read_reasoning() {
    const Found found = find_marker(reasoning_markers_);
    release(EventKind::kReasoning, found, format_.pads_markers && (found.marker || !is_finished_));
    if (found.marker == nullptr) return false;
    const size_t begin = held_.find(*found.marker);
    if (!is_among(*found.marker, think_ends_) || format_.has_headers()) {
        enter_marker({begin, found.marker});
        return true;
    }
    held_.erase(0, begin + found.marker->size());
    has_opened_answer_ = *found.marker == format_.answer_open;
    begin_answer();
    // The constraint has not seen the rest of this token, so it cannot join the answer.
    if (options_.is_constrained) {
        emit(EventKind::kReasoning, std::string(trim(std::exchange(held_, {}))));
    }
    drops_padding_ = format_.pads_markers && !options_.keeps_line_breaks;
    return true;
}

// White space here is text only if text follows it.
bool ReplyParser::read_gap() {
    const bool has_doubt = !doubt_.written.empty() || !closed_doubt_.written.empty();
    std::vector<std::string> markers = answer_markers_;
    if (is_thinking_) {
        std::erase_if(markers, [&](const std::string& marker) {
            return marker == format_.answer_open || is_among(marker, format_.part_starts);
        });
    }
    if (doubt_.awaits_closer) markers.push_back(format_.call_end);
    // A constraint has the model write an answer, so under one the closing marker settles it.
    if (is_thinking_ && !doubt_.calls.empty() && !options_.is_constrained) {
        markers.push_back(format_.think_close);
    }

    const size_t blanks = held_.size() - trim_left(held_, held_blanks()).size();
    const Found found = find_marker(markers, blanks);
    if (found.begin == blanks && !markers.empty()) {
        if (found.marker != nullptr) {
            enter_marker(found);
            return true;
        }
        if (!is_finished_ || ((follows_call_ || has_doubt) && blanks == held_.size())) return false;
    }
    reject_doubt();
    return true;
}

bool ReplyParser::read_text() {
    const bool seeks_markers = !options_.is_constrained && !format_.calls_are_bare;
    const Found found = seeks_markers ? find_marker(answer_markers_) : Found{held_.size()};
    const bool may_pad_marker = format_.pads_markers && seeks_markers && !answer_markers_.empty() &&
                                (found.marker != nullptr || !is_finished_);
    release(EventKind::kText, found,
            may_pad_marker || (format_.pads_end && !options_.is_constrained));
    if (found.marker == nullptr) return false;
    enter_marker({held_.find(*found.marker), found.marker});
    return true;
}

bool ReplyParser::read_call() {
    if (call_.verdict == Verdict::kUndecided) call_.verdict = heads_.judge(held_);
    // In the answer, an opener may also begin a call of a tool that the model has invented.
    bool is_call = call_.verdict != Verdict::kMention || !is_call_in_doubt();
    size_t length = held_.size();
    while (is_call) {
        const Found found = find_marker(call_.ends, call_.searched);
        call_.searched = found.begin;
        if (found.marker == nullptr) {
            if (!is_finished_) return false;
            has_cut_call_ = has_cut_call();
            break;
        }
        is_call = found.marker == &call_.ends.front();
        if (!is_call) length = found.begin;
        call_.searched += found.marker->size();
        if (is_call && end_call(call_.searched)) return true;
    }
    give_up_call(length);
    return true;
}

// The bytes that the present part holds back until it sees what follows them.
std::string_view ReplyParser::held_blanks() const {
    if (part_ == Part::kReasoning || part_ == Part::kText) return kPadding;
    const bool parts_bare_calls =
        part_ == Part::kGap && format_.calls_are_bare && (follows_call_ || is_thinking_);
    return parts_bare_calls ? kBareSeparators : kBlanks;
}

ReplyParser::Found ReplyParser::find_marker(std::span<const std::string> markers,
                                            size_t from) const {
    for (size_t begin = from; begin < held_.size(); ++begin) {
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
    const std::string& marker = *found.marker;
    doubt_.awaits_closer = false;
    if (is_among(marker, format_.part_starts)) {
        held_.erase(0, found.begin);
        reject_doubt();
        part_ = Part::kStart;
        is_thinking_ = false;
        return;
    }
    if (marker == format_.think_close) {
        doubt_.written += trim_right(take_held(found.begin), format_.pads_markers ? kPadding : "");
        closed_doubt_ = std::exchange(doubt_, {});
        part_ = Part::kReasoning;
        return;
    }
    if (marker == format_.call_start || marker == format_.inner_start) {
        reject_closed_doubt();
        const bool lacks_opener = marker == format_.inner_start;
        call_ = {.padding = take_held(found.begin),
                 .lacks_opener = lacks_opener,
                 .ends = {lacks_opener ? format_.inner_end : format_.call_end},
                 .searched = marker.size()};
        if (is_thinking_) call_.ends = joined(std::move(call_.ends), think_ends_);
        part_ = Part::kCall;
        return;
    }
    const std::string frame = take_held(found.begin + marker.size());
    if (is_thinking_) {
        doubt_.written += frame;
        part_ = Part::kGap;
    } else {
        confirm_doubt();  // A closer shows that the call before it was meant.
    }
}

void ReplyParser::begin_reasoning() {
    part_ = Part::kReasoning;
    is_thinking_ = true;
    drops_padding_ = format_.pads_markers;
}

void ReplyParser::begin_answer() {
    part_ = Part::kGap;
    is_thinking_ = false;
    // A constrained value may spell the end of the turn, and only the constraint ends it.
    if (options_.is_constrained) held_ += std::exchange(input_, ReplyText()).finish();
}

// Gives the text before `found`, less the line breaks at its end if they may be padding.
void ReplyParser::release(EventKind kind, const Found& found, bool holds_padding) {
    std::string_view text = std::string_view(held_).substr(0, found.begin);
    if (holds_padding) text = trim_right(text, kPadding);
    emit(kind, remove_controls(text));
    held_.erase(0, text.size());
}

std::string ReplyParser::with_own_head(std::string_view call) const {
    return call_.head + std::string(call.substr(call_.head_length));
}

// False if the end marker that `length` reaches through lies inside a value.
bool ReplyParser::end_call(size_t length) {
    std::string completed;
    std::string_view text = std::string_view(held_).substr(0, length);
    if (call_.lacks_opener) text = completed = add_outer_markers(text, format_);
    if (!call_.head.empty()) text = completed = with_own_head(text);
    std::vector<ParsedCall> calls = parse_calls(text, format_, options_.tools, call_.scan);
    const ParsedCall::State state = calls.front().state;
    if (state == ParsedCall::State::kUnfinished) return false;
    const auto is_known = [&](const ParsedCall& call) {
        return std::ranges::count(options_.tools, call.name, &constraint::Tool::name) != 0;
    };
    if (state == ParsedCall::State::kMalformed ||
        (is_call_in_doubt() && !std::ranges::all_of(calls, is_known))) {
        give_up_call(length);
        return true;
    }
    doubt_.call_text += spell_controls(text);
    doubt_.written += call_.padding + take_held(length);
    for (ParsedCall& call : calls) {
        doubt_.calls.push_back({.kind = EventKind::kToolCall,
                                .text = std::move(call.arguments),
                                .tool_name = std::move(call.name)});
    }
    doubt_.awaits_closer = call_.lacks_opener;
    has_cut_call_ = false;
    part_ = Part::kGap;
    if (!is_call_in_doubt()) confirm_doubt();
    return true;
}

// After a mention or a call in doubt, a real call may start within `length`.
void ReplyParser::give_up_call(size_t length) {
    if (is_call_in_doubt()) {
        length = (call_.lacks_opener ? format_.inner_start : format_.call_start).size();
    } else if (call_.verdict == Verdict::kMention && !format_.calls_are_bare) {
        const std::string_view text = std::string_view(held_).substr(0, length);
        const size_t next = text.find(format_.call_start, 1);
        if (next != std::string_view::npos)
            length = trim_right(text.substr(0, next), kPadding).size();
    }
    doubt_.written += call_.padding + take_held(length);
    reject_doubt();
}

void ReplyParser::confirm_doubt() {
    follows_call_ = follows_call_ || !doubt_.calls.empty();
    std::ranges::move(doubt_.calls, std::back_inserter(events_));
    doubt_ = {};
}

void ReplyParser::reject_doubt() {
    reject_closed_doubt();
    emit(is_thinking_ ? EventKind::kReasoning : EventKind::kText, spell_controls(doubt_.written));
    doubt_ = {};
    part_ = is_thinking_ ? Part::kReasoning : Part::kText;
}

void ReplyParser::reject_closed_doubt() {
    emit(EventKind::kReasoning, spell_controls(std::exchange(closed_doubt_, {}).written));
}

std::string ReplyParser::take_held(size_t length) {
    std::string taken = held_.substr(0, length);
    held_.erase(0, length);
    return taken;
}

void ReplyParser::emit(EventKind kind, std::string text) {
    if (!text.empty()) events_.push_back({.kind = kind, .text = std::move(text)});
}

}  // namespace sparkinfer
