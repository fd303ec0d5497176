// Tells a call from a mention of its marker by its first words, so that a mention holds up no text.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/reply_format.h"

namespace sparkinfer {

class CallHeads {
public:
    enum class Verdict : uint8_t { kUndecided, kMention, kCall };

    CallHeads(const ReplyFormat& format, std::span<const constraint::Tool> tools);

    // `text` starts with the format's `call_start` or `inner_start`.
    [[nodiscard]] Verdict judge(std::string_view text) const;

private:
    void add(std::string_view head);

    std::vector<std::string> heads_;  // without their white space, which models vary
    size_t longest_ = 0;
};

}  // namespace sparkinfer
