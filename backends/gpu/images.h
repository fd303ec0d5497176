// The device code embedded in a module, one zstd frame per image.
#pragma once

#include <zstd.h>
#include <zstd_errors.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "platform/error.h"

namespace sparkinfer::gpu {

struct Image {
    std::string_view target;  // as the module's list of images names it
    std::span<const uint8_t> packed;

    // With a terminating zero, which PTX needs.
    [[nodiscard]] std::vector<char> unpack() const {
        const size_t size = ZSTD_getFrameContentSize(packed.data(), packed.size());
        std::vector<char> code(size + 1);
        const size_t result = ZSTD_decompress(code.data(), size, packed.data(), packed.size());
        if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) throw std::bad_alloc();
        if (result != size) fail(SI_INTERNAL, "the embedded kernels are damaged");
        return code;
    }
};

std::vector<Image> embedded_images();

}  // namespace sparkinfer::gpu
