#include "visible_text.h"

#include <array>
#include <bit>
#include <optional>

#include "console.h"

namespace cli {
namespace {

struct Character {
    unsigned code;
    size_t bytes;
};

// Nothing unless `text` starts with UTF-8 in its shortest form. A lax terminal would read a longer
// form of a control character as that character.
std::optional<Character> first_character(std::string_view text) {
    constexpr std::array<unsigned, 5> kLeastCodeByLength = {0, 0, 0x80, 0x800, 0x10000};
    const auto lead = static_cast<unsigned char>(text.front());
    const auto bytes = static_cast<size_t>(std::countl_one(lead));
    if (bytes == 0) return Character{lead, 1};
    if (bytes == 1 || bytes > 4 || bytes > text.size()) return std::nullopt;
    unsigned code = lead & (0x7FU >> bytes);
    for (const unsigned char next : text.substr(1, bytes - 1)) {
        if (next >> 6 != 2) return std::nullopt;
        code = code << 6 | (next & 0x3FU);
    }
    const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
    if (code < kLeastCodeByLength[bytes] || code > 0x10FFFF || is_surrogate) return std::nullopt;
    return Character{code, bytes};
}

bool is_control(unsigned code) {
    return code < 0x20 || (code >= 0x7F && code < 0xA0);
}

// A carriage return alone would let later text overwrite the line.
bool starts_with_layout(std::string_view text) {
    return text.starts_with('\t') || text.starts_with('\n') || text.starts_with("\r\n");
}

}  // namespace

std::string with_visible_controls(std::string_view text) {
    std::string shown;
    while (!text.empty()) {
        const std::optional<Character> character = first_character(text);
        if (!character) {
            shown += format("\\x%02x", static_cast<unsigned char>(text.front()));
        } else if (is_control(character->code) && !starts_with_layout(text)) {
            shown += format("\\u%04x", character->code);
        } else {
            shown += text.substr(0, character->bytes);
        }
        text.remove_prefix(character ? character->bytes : 1);
    }
    return shown;
}

}  // namespace cli
