// The one exception type. It is caught at the C API and at the backend table.
#pragma once

#include <stdexcept>
#include <string>
#include <type_traits>

#include "status.h"

namespace sparkinfer {

// Joins strings, characters and numbers.
template <class... Parts>
std::string concat(const Parts&... parts) {
    std::string text;
    [[maybe_unused]] const auto append = [&text]<class Part>(const Part& part) {
        if constexpr (std::is_arithmetic_v<Part> && !std::is_same_v<Part, char>) {
            text += std::to_string(part);
        } else {
            text += part;
        }
    };
    (append(parts), ...);
    return text;
}

class Error : public std::runtime_error {
public:
    Error(si_status status, const std::string& message)
        : std::runtime_error(message), status_(status) {}
    [[nodiscard]] si_status status() const { return status_; }

private:
    si_status status_;
};

template <class... Parts>
[[noreturn]] void fail(si_status status, const Parts&... parts) {
    throw Error(status, concat(parts...));
}

}  // namespace sparkinfer
