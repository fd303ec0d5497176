// Checking, walking and streaming UTF-8.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "status.h"

namespace sparkinfer {

struct Utf8Sequence {
    enum class Form : uint8_t { kWhole, kUnfinished, kIllFormed };
    Form form;
    size_t length;  // the longest start that some character has, or one bad byte
};

// Checks the character at `offset`. One that the text's end cuts off is unfinished.
Utf8Sequence scan_utf8(std::string_view text, size_t offset);

// The offset of the first byte that is not part of a well-formed character, or npos.
size_t find_invalid_utf8(std::string_view text);

// Fails with "<what> is not valid UTF-8 at byte <offset>".
void require_utf8(std::string_view text, std::string_view what,
                  si_status status = SI_INVALID_ARGUMENT);

std::string_view without_bom(std::string_view text);

inline bool is_continuation_byte(char byte) {
    return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U;
}

// Both take valid UTF-8. `next_code_point` moves `offset` past the character.
char32_t next_code_point(std::string_view text, size_t& offset);
size_t count_code_points(std::string_view text);

void append_code_point(std::string& text, char32_t code_point);

// Turns a stream of bytes into whole characters. Each ill-formed sequence becomes one U+FFFD.
class Utf8Decoder {
public:
    // Holds back the start of a character until the rest of it arrives.
    std::string push(std::string_view bytes);
    // Ends the stream: U+FFFD if a character was left unfinished.
    std::string finish();

private:
    std::string pending_;
};

}  // namespace sparkinfer
