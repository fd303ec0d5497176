// The device code embedded in a module, as one zstd frame for each shader or unit of kernels.
#pragma once

#include <zstd.h>
#include <zstd_errors.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "platform/error.h"

namespace sparkinfer::gpu {

struct PackedCode {
    std::string_view name;  // as the module's CMakeLists.txt gives it
    std::span<const uint8_t> packed;
};

std::span<const PackedCode> embedded_code();

inline std::optional<PackedCode> find_code(std::string_view name) {
    for (const PackedCode& code : embedded_code()) {
        if (code.name == name) return code;
    }
    return std::nullopt;
}

// The result has a terminating zero, which PTX needs.
inline std::vector<char> unpack_code(std::string_view name) {
    const std::optional<PackedCode> found = find_code(name);
    if (!found) fail(SI_INTERNAL, "this module has no device code named ", name);
    const std::span<const uint8_t> packed = found->packed;
    const size_t size = ZSTD_getFrameContentSize(packed.data(), packed.size());
    std::vector<char> code(size + 1);
    const size_t result = ZSTD_decompress(code.data(), size, packed.data(), packed.size());
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) throw std::bad_alloc();
    if (result != size) fail(SI_INTERNAL, "the embedded kernels are damaged");
    return code;
}

}  // namespace sparkinfer::gpu
