// The device code embedded in the module, one zstd frame per target.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace sparkinfer::cuda {

struct Image {
    std::string_view target;  // "90a", or "ptx" for the portable build
    std::span<const uint8_t> packed;
};

std::vector<Image> embedded_images();

}  // namespace sparkinfer::cuda
