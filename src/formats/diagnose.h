// Help for error messages about damaged files.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace sparkinfer {

// A name from a file in quotes: shortened, and with anything but printable ASCII escaped.
std::string quote_name(std::string_view name);

// So much of a file's start is enough to identify it.
constexpr size_t kTellingBytes = 256;

// What a file is, if it is one of the things that get saved in a model's place: "a web page; ...".
// Otherwise empty.
std::string_view identify_stray_file(std::span<const uint8_t> bytes);

}  // namespace sparkinfer
