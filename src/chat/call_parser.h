// Reads the text of one tool call.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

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

// `text` runs from the format's `call_start` through a `call_end`. Both have marked controls.
ParsedCall parse_call(std::string_view text, const ReplyFormat& format,
                      std::span<const constraint::Tool> tools);

}  // namespace sparkinfer
