// The values of "format" that constrain a string, as regular expressions.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace sparkinfer::constraint {

// Both expressions are anchored. They differ since a format's rarest spellings, such as a leap
// second, are refused by many readers.
struct StringFormat {
    std::string written;  // Whatever matches this has the format.
    std::string outline;  // Whatever has the format matches this.
    uint32_t longest;     // A reply writes at most so many characters.
};

// Null for a name that is only an annotation, such as "password" or "int32".
const StringFormat* find_string_format(std::string_view name);

}  // namespace sparkinfer::constraint
