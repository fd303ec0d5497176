// Sizes as messages give them.
#pragma once

#include <cstdint>

#include "platform/error.h"

namespace sparkinfer {

// "3221225472 bytes (3.0 GiB)"
inline std::string describe_bytes(uint64_t bytes) {
    constexpr uint64_t kMebibyte = uint64_t{1} << 20;
    constexpr uint64_t kGibibyte = uint64_t{1} << 30;
    if (bytes < kMebibyte) return concat(bytes, " bytes");
    const uint64_t unit = bytes < kGibibyte ? kMebibyte : kGibibyte;
    const uint64_t tenths = (bytes + unit / 20) / (unit / 10);
    return concat(bytes, " bytes (", tenths / 10, '.', tenths % 10,
                  unit == kMebibyte ? " MiB)" : " GiB)");
}

}  // namespace sparkinfer
