// ASCII white space at the ends of a text.
#pragma once

#include <algorithm>
#include <string_view>

namespace sparkinfer {

constexpr std::string_view kBlanks = " \t\r\n";

inline std::string_view trim_left(std::string_view text, std::string_view blanks = kBlanks) {
    return text.substr(std::min(text.find_first_not_of(blanks), text.size()));
}

inline std::string_view trim_right(std::string_view text, std::string_view blanks = kBlanks) {
    return text.substr(0, text.find_last_not_of(blanks) + 1);
}

inline std::string_view trim(std::string_view text) {
    return trim_left(trim_right(text));
}

}  // namespace sparkinfer
