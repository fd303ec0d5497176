// One run of a kernel.
#pragma once

#include <array>
#include <cstring>
#include <string_view>
#include <vector>

#include "vulkan/shaders/args.h"
#include "vulkan/tuning.h"

namespace sparkinfer::vulkan {

// A shader and its specialisation.
struct Kernel {
    std::string_view shader;  // a literal: its file's name
    uint32_t threads = 0;
    std::array<uint32_t, 15> constants{};  // those from number 2 on

    auto operator<=>(const Kernel&) const = default;
};

struct Grid {
    uint32_t x = 1, y = 1, z = 1;
};

struct Dispatch {
    Dispatch() = default;

    template <class Args>
    Dispatch(const Kernel& chosen, Grid size, const Args& args)
        : kernel(chosen),
          grid(size),
          arguments(sizeof args),
          work(uint64_t{size.x} * size.y * size.z * chosen.threads * kThreadWork) {
        static_assert(sizeof args <= kArgumentBytes && std::is_trivially_copyable_v<Args>);
        std::memcpy(arguments.data(), &args, sizeof args);
    }

    // A device does about this many multiply-adds while it moves a byte, or a thread's few values.
    static constexpr uint64_t kByteWork = 16, kThreadWork = 64 * kByteWork;

    Kernel kernel;
    Grid grid;
    std::vector<std::byte> arguments;
    uint64_t work = 0;            // in multiply-adds, spread evenly along the grid's y
    bool is_independent = false;  // of the dispatches since the last one that was not
};

}  // namespace sparkinfer::vulkan
