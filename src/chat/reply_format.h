// How a chat template has its model write thinking and tool calls.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "chat/constraint/constraint.h"

namespace sparkinfer {

// What lies between the markers of a call that has no tag for each argument.
enum class JsonCall : uint8_t {
    kObject,  // an object with the name and the arguments
    kList,    // a list of those, whose bracket may be the `call_end`
    kNamed    // the name, and then the arguments; without a `call_close`, their brace ends the call
};

// Where a template wants the results of a message's calls.
enum class ResultPlace : uint8_t {
    kAfterMessage,
    kAfterEachCall,  // and so each call needs a message of its own
    kInMessage       // as its "tool_responses"
};

// An empty marker is one that the template lacks. With none at all, a reply is plain text.
struct ReplyFormat {
    std::string think_open, think_close;
    std::string answer_open;          // follows think_close
    std::vector<std::string> frames;  // in the answer, but no part of its text

    // Each of these ends the answer's text wherever it stands. Thinking follows it, or a header.
    std::vector<std::string> part_starts;
    // A reply that is several messages has a header before each, which says what that one is.
    std::string header_end;
    std::string text_open;  // the header of the answer's text

    std::string call_start, call_end;  // the outermost markers of one call
    // Models sometimes write only these. They lie within those, or replace them around a list.
    std::string inner_start, inner_end;
    constraint::CallForm call;
    std::string json_open, json_close;      // around an object that replaces tagged arguments
    std::string before_calls, after_calls;  // the frames of a reply that has calls and no text
    bool calls_are_bare = false;            // a call is a JSON object in place of the answer

    JsonCall json_call = JsonCall::kObject;
    std::string id_open;        // may follow a named call's name, with an id that is not used
    size_t call_id_length = 0;  // if the template takes only ids of so many letters and digits
    bool omits_calls = false;   // the template writes a message's content, but not its calls
    bool omits_text = false;    // the template has no place for the text of a message with calls
    bool needs_full_tools = false;  // each under "function", and with a description
    ResultPlace result_place = ResultPlace::kAfterMessage;

    // A template without a switch for thinking may read these in a user's text, and take them out.
    std::string think_on_word, think_off_word;

    std::string spelled_end;  // an end token that the model also writes with ordinary tokens

    bool pads_markers = false;  // line breaks next to a marker are the template's, not the text's
    bool pads_end = false;      // and so are those at the end of the turn

    [[nodiscard]] bool has_headers() const { return !header_end.empty(); }
    [[nodiscard]] bool pads_answer() const { return pads_markers && !think_close.empty(); }
};

ReplyFormat detect_reply_format(std::string_view template_source);

enum class ReplyStart : uint8_t {
    kAnswer,
    kReasoning,  // the prompt has opened the thinking
    kEither      // the model may open it
};

ReplyStart find_reply_start(const ReplyFormat& format, std::string_view prompt_text);

}  // namespace sparkinfer
