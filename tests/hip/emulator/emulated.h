// Runs the shipped source of AMD's kernels on the host, over a model of AMD's instructions.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "gpu/launch.h"

namespace sparkinfer::emulator {

struct AmdImage {
    std::string target;
    bool matrices;
    bool wrong_layout;  // the matrix instructions give their rows in another order
};

// Throws Error if the launch is invalid, or a block cannot finish.
void run_amd_kernel(const AmdImage& image, std::string_view symbol, gpu::Grid grid,
                    uint32_t hardware_threads, uint32_t shared_bytes,
                    std::span<const std::byte> args);

}  // namespace sparkinfer::emulator
