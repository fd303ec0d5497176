#include "text/json_error.h"

#include <algorithm>

#include "platform/error.h"
#include "text/utf8.h"

namespace sparkinfer {

std::string describe_json_error(std::string_view json, size_t bytes_read,
                                std::string_view message) {
    const std::string_view before = json.substr(0, std::max<size_t>(bytes_read, 1) - 1);
    const size_t line_start = before.rfind('\n') + 1;
    // The parser's message starts with its own code and position, and may quote any amount of
    // input.
    message = message.substr(0, message.find("; last read"));
    if (const size_t dash = message.find(" - "); dash != std::string_view::npos) {
        message.remove_prefix(dash + 3);
    } else {
        message = message.substr(message.find("] ") + 2, 80);
    }
    return concat("line ", std::ranges::count(before, '\n') + 1, ", column ",
                  count_code_points(before.substr(line_start)) + 1, ": ", message);
}

}  // namespace sparkinfer
