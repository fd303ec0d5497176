#include "text/byte_alphabet.h"

#include <array>
#include <charconv>

#include "text/utf8.h"

namespace sparkinfer {
namespace {

constexpr size_t kAlphabetEnd = 256 + 68;

constexpr auto kCharacterOfByte = [] {
    std::array<char32_t, 256> characters{};
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; ++byte) {
        const bool visible = (byte >= 0x21 && byte <= 0x7E) || (byte >= 0xA1 && byte != 0xAD);
        characters[byte] = visible ? byte : spare++;
    }
    return characters;
}();

constexpr auto kByteOfCharacter = [] {
    std::array<int, kAlphabetEnd> bytes{};
    bytes.fill(-1);
    for (size_t byte = 0; byte < 256; ++byte)
        bytes[kCharacterOfByte[byte]] = static_cast<int>(byte);
    return bytes;
}();

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
    std::string spelling;
    for (const char byte : bytes) {
        append_code_point(spelling, kCharacterOfByte[static_cast<uint8_t>(byte)]);
    }
    return spelling;
}

std::string from_byte_alphabet(std::string_view spelling) {
    std::string bytes;
    for (size_t offset = 0; offset < spelling.size();) {
        const char32_t character = next_code_point(spelling, offset);
        if (character >= kAlphabetEnd || kByteOfCharacter[character] < 0) {
            return std::string(spelling);
        }
        bytes += static_cast<char>(kByteOfCharacter[character]);
    }
    return bytes;
}

std::optional<uint8_t> parse_byte_token(std::string_view spelling) {
    if (spelling.size() != 6 || !spelling.starts_with("<0x") || spelling.back() != '>') return {};
    uint8_t byte = 0;
    if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return {};
    return byte;
}

}  // namespace sparkinfer
