// The kernels that an emulator was built with. Each family's unit enters its own at start-up.
#pragma once

#include <cstddef>
#include <span>

#include "gpu/launch.h"

namespace sparkinfer::emulator {

class KernelEntry {
public:
    using Body = void (*)(const void* args);
    KernelEntry(gpu::Kernel kernel, Body body, uint32_t threads, size_t argument_bytes);

    const Body body;
    const uint32_t threads;
    const size_t argument_bytes;
};

// Throws Error if the launch does not suit the kernel, or a block cannot finish.
void run_kernel(gpu::Kernel kernel, const gpu::Geometry& geometry, std::span<const std::byte> args);

}  // namespace sparkinfer::emulator
