// Divides a reply's text into reasoning, answer and tool calls.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/event.h"
#include "chat/reply_format.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

namespace sparkinfer {

// How the bytes are split between tokens does not change the joined result.
class ReplyParser {
public:
    struct Options {
        ReplyStart start = ReplyStart::kAnswer;
        std::vector<constraint::Tool> tools = {};  // with none, calls are not looked for
        // The answer is one value or call, which starts at a token and holds no markers.
        bool is_constrained = false;
    };

    ReplyParser(const ReplyFormat& format, const Tokenizer& tokenizer, Options options);

    // Each gives the text, reasoning and calls that are now certain. Calls have no ids yet.
    std::vector<Event> push(std::string_view bytes);
    std::vector<Event> push_control(std::string_view spelling);
    std::vector<Event> finish();

    [[nodiscard]] bool is_reasoning() const { return part_ == Part::kReasoning; }
    // The text so far stops inside a call. Finishing gives that call as text.
    [[nodiscard]] bool has_cut_call() const { return has_cut_call_; }

private:
    enum class Part : uint8_t {
        kStart,
        kReasoning,
        kGap,  // before the answer's text, or after a call
        kText,
        kCall
    };
    struct Found {
        size_t begin;  // of a marker, or of what may become one; else the end of the text
        const std::string* marker = nullptr;  // if it is whole
    };

    std::vector<Event> parse();
    // Each returns whether there is more to do.
    bool read_start();
    bool read_reasoning();
    bool read_gap();
    bool read_text();
    bool read_call();

    [[nodiscard]] Found find_marker(std::span<const std::string> markers) const;
    void enter_marker(const Found& found);
    void release(EventKind kind, const Found& found, bool holds_padding);
    void give_up_call(size_t length);
    void emit(EventKind kind, std::string text);

    ReplyFormat format_;
    Options options_;
    std::vector<std::string> answer_markers_;
    Utf8Decoder decoder_;
    std::string held_;
    std::vector<Event> events_;
    Part part_;
    bool drops_padding_;  // at the start of the reasoning or the answer
    bool follows_call_ = false;
    std::string call_padding_;  // what came before the call, in case that turns out to be text
    size_t call_searched_ = 0;  // the offset in held_ from which the call's end is looked for
    bool is_finished_ = false;
    bool has_cut_call_ = false;
};

}  // namespace sparkinfer
