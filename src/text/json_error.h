#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace sparkinfer {

// "line 3, column 7: unexpected ']'", from the parser's count of bytes read and its message.
std::string describe_json_error(std::string_view json, size_t bytes_read, std::string_view message);

}  // namespace sparkinfer
