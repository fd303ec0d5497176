// Divides a reply's text into reasoning, answer and tool calls.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/call_heads.h"
#include "chat/call_parser.h"
#include "chat/event.h"
#include "chat/reply_format.h"
#include "chat/reply_text.h"
#include "text/tokenizer.h"

namespace sparkinfer {

// How the bytes are split between tokens does not change the joined result.
//
// Models muse about calls, and also write real ones in the wrong place. So a call in open thinking,
// or one without its outer markers, is in doubt: it counts if only more calls follow it before the
// turn ends, and is otherwise given as the reasoning or text that it stands in.
//
// A control token that the format lacks may still say, by its name, that it opens thinking or a
// call. What follows it is no answer, so it is given as reasoning until such a token closes it.
class ReplyParser {
public:
    struct Options {
        ReplyStart start = ReplyStart::kAnswer;
        std::vector<constraint::Tool> tools = {};  // with none, calls are not looked for
        // The answer is one value or call, which starts at a token and holds no markers.
        bool is_constrained = false;
        // If set, calls in doubt count only if it accepts their text.
        std::function<bool(std::string_view)> admits_calls = {};
        bool keeps_line_breaks = false;  // those that start the answer are not padding
    };

    ReplyParser(const ReplyFormat& format, const Tokenizer& tokenizer, Options options);

    // Reads the text that the reply continues, and gives no events for it. Returns the end of it
    // that is still undecided, with which the next events may therefore start.
    std::string resume(std::string_view text);
    // Each gives the text, reasoning and calls that are now certain. Calls have no ids yet.
    std::vector<Event> push(std::string_view bytes);
    std::vector<Event> push_control(std::string_view spelling);
    // `ends_turn` is false if the reply was cut off.
    std::vector<Event> finish(bool ends_turn);

    [[nodiscard]] bool is_reasoning() const { return is_thinking_; }
    // The model has opened its answer in place of closing its thinking.
    [[nodiscard]] bool has_opened_answer() const { return has_opened_answer_; }
    // The text has had the format's `spelled_end`, and what follows that is ignored.
    [[nodiscard]] bool has_ended() const { return input_.is_stopped(); }
    // If the answer has begun a call: its text so far, with the format's own opening.
    [[nodiscard]] std::optional<std::string> begun_call() const;
    // The text so far stops inside a call. Finishing gives that call as text.
    [[nodiscard]] bool has_cut_call() const;

private:
    enum class Part : uint8_t {
        kStart,  // of the reply, or at one of the format's `part_starts`
        kReasoning,
        kGap,  // before the answer's text, or after a call
        kText,
        kCall
    };
    struct Found {
        size_t begin;  // of a marker, or of what may become one; else the end of the text
        const std::string* marker = nullptr;  // if it is whole
    };
    // The call that held_ starts with.
    struct OpenCall {
        std::string padding;  // what came before it, in case it turns out to be text
        bool lacks_opener = false;
        CallHeads::Verdict verdict = CallHeads::Verdict::kUndecided;
        std::vector<std::string> ends = {};  // its own end marker first
        size_t searched = 0;                 // the offset in held_ from which those are looked for
        JsonScan scan = {};
        // Headers vary, so this one of the format's own stands for the first `head_length` bytes.
        std::string head = {};
        size_t head_length = 0;
    };
    struct Doubt {
        std::string written;    // all of it, with the padding and frames around the calls
        std::string call_text;  // the calls alone, each with its outer markers
        std::vector<Event> calls;
        bool awaits_closer = false;  // the last call lacked its opener
    };

    void take_input();
    void parse();
    // Each returns whether there is more to do.
    bool read_start();
    bool read_header();
    bool read_reasoning();
    bool read_gap();
    bool read_text();
    bool read_call();

    [[nodiscard]] std::string_view held_blanks() const;
    [[nodiscard]] Found find_marker(std::span<const std::string> markers, size_t from = 0) const;
    void enter_marker(const Found& found);
    void begin_reasoning();
    void begin_answer();
    void release(EventKind kind, const Found& found, bool holds_padding);

    [[nodiscard]] bool is_call_in_doubt() const { return is_thinking_ || call_.lacks_opener; }
    [[nodiscard]] std::string with_own_head(std::string_view call) const;
    bool end_call(size_t length);
    void give_up_call(size_t length);
    void confirm_doubt();
    void reject_doubt();
    void reject_closed_doubt();
    std::string take_held(size_t length);
    void emit(EventKind kind, std::string text);

    ReplyFormat format_;
    Options options_;
    CallHeads heads_;
    std::vector<std::string> think_ends_, answer_markers_, reasoning_markers_;
    ReplyText input_;
    std::string held_;
    std::vector<Event> events_;
    Part part_;
    OpenCall call_;
    Doubt doubt_;
    Doubt closed_doubt_;  // of calls that ended the thinking, while the answer is empty
    bool is_thinking_;
    bool drops_padding_;              // at the start of the reasoning or the answer
    bool waits_past_blanks_ = false;  // more of held_blanks() would decide nothing
    bool has_opened_answer_ = false;
    bool is_in_unknown_part_ = false;
    bool follows_call_ = false;
    bool is_finished_ = false;
    bool has_cut_call_ = false;
};

}  // namespace sparkinfer
