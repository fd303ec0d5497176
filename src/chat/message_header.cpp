#include "chat/message_header.h"

#include <algorithm>

#include "chat/blanks.h"
#include "chat/control_marks.h"

namespace sparkinfer {
namespace {

constexpr std::string_view kChannel = "<|channel|>";
constexpr std::string_view kRecipient = "to=";
constexpr std::string_view kFunctions = "functions.";

std::optional<std::string_view> word_after(std::string_view text, std::string_view marker) {
    const size_t at = text.rfind(marker);
    if (at == std::string_view::npos) return std::nullopt;
    text = trim_left(text.substr(at + marker.size()));
    return text.substr(0, text.find_first_of(" \t\r\n<"));
}

}  // namespace

// Templates put the recipient before the channel, and models put it after.
MessageHeader read_message_header(std::string_view text) {
    const std::string spelled = spell_controls(text);
    if (const auto recipient = word_after(spelled, kRecipient)) {
        if (!recipient->starts_with(kFunctions)) return {};
        return {.function = std::string(recipient->substr(kFunctions.size()))};
    }
    const auto channel = word_after(spelled, kChannel);
    return {.is_answer = channel == "final" || channel == "commentary"};
}

bool starts_header(std::string_view text, const ReplyFormat& format, bool can_grow) {
    text = trim_left(text);
    const auto starts = [&](std::string_view marker) {
        return text.starts_with(marker) || (can_grow && marker.starts_with(text));
    };
    return starts(kRecipient) || starts(format.header_end) ||
           std::ranges::any_of(format.part_starts, starts);
}

std::string_view skip_message_break(std::string_view text, const ReplyFormat& format) {
    for (const std::string* marker : {&format.think_close, &format.answer_open}) {
        if (marker->starts_with(text)) return {};
        if (text.starts_with(*marker)) text.remove_prefix(marker->size());
    }
    return trim_left(text);
}

bool is_cut_header(std::string_view text, const ReplyFormat& format) {
    text = skip_message_break(text, format);
    return format.think_open.starts_with(text) || format.text_open.starts_with(text) ||
           format.call.call_open.starts_with(text);
}

}  // namespace sparkinfer
