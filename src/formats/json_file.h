// JSON that comes with a model, and the wording of every JSON syntax error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "formats/file_head.h"

namespace sparkinfer {

class JsonTree;

// Anything but an object throws Error(SI_BAD_MODEL), naming `path`. A byte order mark is skipped.
JsonTree parse_json_object(std::span<const uint8_t> bytes, const std::string& path);
JsonTree read_json_object(const std::string& path);

// For a reader that takes the parser's events itself.
std::string_view checked_json_text(std::span<const uint8_t> bytes, const std::string& path);
// The bytes of a file that is not too long to be such a text.
HeldBytes read_text_file(const std::string& path);
void require_short_text(uint64_t bytes, const std::string& path);
[[noreturn]] void reject_json(const std::string& path, std::string_view reason);

// "line 3, column 7: unexpected ']'", from the parser's count of bytes read and its message.
std::string describe_json_error(std::string_view text, size_t bytes_read, std::string_view message);

}  // namespace sparkinfer
