// The values of "format" that constrain a string, as regular expressions.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "chat/constraint/text_set.h"

namespace sparkinfer::constraint {

// Both expressions are anchored. They differ since a format's rarest spellings, such as a leap
// second, are refused by many readers.
struct StringFormat {
    std::string written;  // Whatever matches this has the format.
    std::string outline;  // Whatever has the format matches this.
    uint32_t longest;     // A reply writes at most so many characters.
    // If readers disagree on a spelling, a schema's own pattern chooses among all of these.
    std::string written_beside_pattern = {};
    // It takes the place of `written` for a format that is too intricate for an expression.
    TextSet (*build_written)(WorkBudget& budget) = nullptr;
};

enum class Padding : uint8_t { kPresent, kAbsent, kEither };

// An expression for RFC 4648's base 64 in an alphabet that `digit` matches. Spare bits are zero.
std::string base64(std::string_view digit, Padding padding);

// Null for a name that is only an annotation, such as "password" or "int32".
const StringFormat* find_string_format(std::string_view name);

}  // namespace sparkinfer::constraint
