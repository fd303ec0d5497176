// Reads the text of one tool call, or of one list of them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/reply_format.h"

namespace sparkinfer {

struct ParsedCall {
    enum class State : uint8_t {
        kWhole,
        kUnfinished,  // the last `call_end` lies inside a value
        kMalformed
    };

    State state = State::kMalformed;
    std::string name = {};
    std::string arguments = {};  // a JSON object
};

// How far the JSON of a call has been read, so that a longer text of it is not read from its start.
struct JsonScan {
    size_t offset = 0;
    int depth = 0;
    bool is_in_string = false;
    bool is_broken = false;  // by a line break in a string
};

// `text` runs from the format's `call_start` through a `call_end`. Both have marked controls.
// The result is one or more whole calls, or else one that is not whole.
std::vector<ParsedCall> parse_calls(std::string_view text, const ReplyFormat& format,
                                    std::span<const constraint::Tool> tools, JsonScan& scan);

// Gives the format's own opening to a text that begins with its `inner_start`.
std::string add_opener(std::string_view text, const ReplyFormat& format);
// Completes a call that runs from the format's `inner_start` through its `inner_end`.
std::string add_outer_markers(std::string_view text, const ReplyFormat& format);

}  // namespace sparkinfer
