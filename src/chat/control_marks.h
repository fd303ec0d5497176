// While a reply is parsed, a control token's spelling stands between two bytes that UTF-8 never
// has. So the same spelling, written with ordinary tokens, is not taken for a marker.
#pragma once

#include <string>
#include <string_view>

#include "chat/reply_format.h"
#include "text/tokenizer.h"

namespace sparkinfer {

constexpr char kControlOpen = '\xFF';
constexpr char kControlClose = '\xFE';

std::string mark_control(std::string_view spelling);
// The format with the control tokens of each marker marked.
ReplyFormat mark_controls(ReplyFormat format, const Tokenizer& tokenizer);
[[nodiscard]] bool uses_control(const ReplyFormat& marked, std::string_view spelling);

// Both give unmarked text.
std::string spell_controls(std::string_view marked);
std::string remove_controls(std::string_view marked);

}  // namespace sparkinfer
