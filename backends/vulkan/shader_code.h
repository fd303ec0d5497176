// The embedded SPIR-V, with the edits that it needs before a driver compiles it.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace sparkinfer::vulkan {

std::vector<uint32_t> shader_code(std::string_view shader, bool is_for_lavapipe);

}  // namespace sparkinfer::vulkan
