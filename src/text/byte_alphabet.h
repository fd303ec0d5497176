// How vocabularies spell raw bytes and spaces.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sparkinfer {

constexpr std::string_view kSpaceMark = "\xE2\x96\x81";  // U+2581, SentencePiece's space

// Byte-level BPE writes each byte as one visible character.
std::string to_byte_alphabet(std::string_view bytes);
// A spelling that has characters outside the alphabet stands for itself.
std::string from_byte_alphabet(std::string_view spelling);

// SentencePiece writes a byte as "<0x0A>".
std::optional<uint8_t> parse_byte_token(std::string_view spelling);

}  // namespace sparkinfer
