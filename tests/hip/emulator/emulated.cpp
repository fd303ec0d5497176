#define SI_WAVE_HEADER "hip/wave_amd.cuh"
#define SI_AMD_INSTRUCTIONS "instructions_host.h"

#include "emulated.h"

#include "gpu/kernels/portable.cuh"
#include "hip/check_matrices.cuh"
#include "hip/rotated_gate_up.cuh"
#include "hip/scaled_experts.cuh"
#include "hip/targets.h"
#include "hip/wide_sums.cuh"
#include "platform/error.h"

namespace sparkinfer::emulator {
namespace {

using namespace gpu;

template <class Args>
void run_kernel(const Geometry& geometry, std::span<const std::byte> bytes,
                void (*kernel)(const Args&), uint32_t threads) {
    if (geometry.threads != threads) fail(SI_DEVICE, "a launch has the wrong block size");
    if (bytes.size() != sizeof(Args)) fail(SI_DEVICE, "a launch has the wrong size of arguments");
    Args args;
    std::memcpy(&args, bytes.data(), sizeof args);
    run_grid(geometry, [&] { kernel(args); });
}

}  // namespace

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
#define SI_RUN(name, Args)                                                 \
    if (symbol == "si_" #name && limits.has(Kernel::name)) {               \
        return run_kernel(geometry, args, si_##name, si_##name##_threads); \
    }
    SI_GPU_KERNELS(SI_RUN)
    SI_AMD_MATRIX_KERNELS(SI_RUN)
    SI_SCALED_EXPERT_KERNELS(SI_RUN)
    SI_ROTATED_KERNELS(SI_RUN)
#undef SI_RUN
    fail(SI_DEVICE, "this image of ", image.target, " has no ", symbol);
}

}  // namespace sparkinfer::emulator
