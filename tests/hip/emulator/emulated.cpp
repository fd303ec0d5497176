#include "emulated.h"

#include <algorithm>

#include "hip/targets.h"
#include "instructions_host.h"
#include "kernel_table.h"
#include "platform/error.h"

namespace sparkinfer::emulator {

using namespace gpu;

void run_amd_kernel(const AmdImage& image, std::string_view symbol, Grid grid,
                    uint32_t hardware_threads, uint32_t shared_bytes,
                    std::span<const std::byte> args) {
    const auto* target = std::ranges::find(kAmdTargets, image.target, &AmdTarget::name);
    if (target == kAmdTargets.end()) fail(SI_DEVICE, "the emulator has no ", image.target);
    if (shared_bytes > target->shared_bytes || hardware_threads > 1024 ||
        hardware_threads % target->wave_lanes != 0) {
        fail(SI_DEVICE, "a launch of ", symbol, " exceeds the limits of ", image.target);
    }
    amd::chip = {target->wave_lanes == 64, image.matrices, image.wrong_layout};
    const Limits limits = amd_limits(*target, 1, image.matrices);
    const Geometry geometry{grid, hardware_threads / target->wave_lanes * kLanes, shared_bytes};
    for (size_t i = 0; i < kKernelNames.size(); ++i) {
        const auto kernel = static_cast<Kernel>(i);
        if (symbol.starts_with("si_") && symbol.substr(3) == kKernelNames[i] && limits.has(kernel))
            return run_kernel(kernel, geometry, args);
    }
    fail(SI_DEVICE, "this image of ", image.target, " has no ", symbol);
}

}  // namespace sparkinfer::emulator
