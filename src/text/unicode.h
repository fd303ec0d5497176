// Unicode's normal forms and character properties.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace sparkinfer {

enum class NormalForm : uint8_t { kNfc, kNfd, kNfkc, kNfkd };

// Takes valid UTF-8.
std::string normalize(std::string_view text, NormalForm form);

// The two letters that Unicode gives it, such as "Lu".
std::string_view general_category(char32_t code_point);
bool is_white_space(char32_t code_point);
bool is_letter(char32_t code_point);
bool is_decimal_digit(char32_t code_point);
bool is_upper_case(char32_t code_point);
bool is_lower_case(char32_t code_point);
// False for controls, format characters, unassigned ones, and every separator but the space.
bool is_printable(char32_t code_point);

// The simple mappings, one character to one.
char32_t to_upper_case(char32_t code_point);
char32_t to_lower_case(char32_t code_point);

}  // namespace sparkinfer
