// The AMD chips that have kernels, and what those kernels allow.
#pragma once

#include <array>

#include "gpu/launch.h"

namespace sparkinfer::gpu {

struct AmdTarget {
    const char* name;
    uint32_t wave_lanes;
    uint32_t shared_bytes;  // of a block
};

inline constexpr std::array kAmdTargets = {AmdTarget{"gfx950", 64, 160 << 10},
                                           AmdTarget{"gfx1200", 32, 64 << 10},
                                           AmdTarget{"gfx1201", 32, 64 << 10}};

// `matrices` says whether the loaded kernels use matrix instructions.
inline Limits amd_limits(const AmdTarget& target, uint32_t processors, bool matrices) {
    const bool wave64 = target.wave_lanes == 64;
    // What HIP counts as a processor of gfx1201 has room for two of the largest blocks.
    return {.processors = processors,
            .block_shared_bytes = target.shared_bytes,
            .half_shared_bytes = wave64 ? target.shared_bytes / 2 : target.shared_bytes,
            .has_hopper_kernels = false,
            .has_fp8 = matrices,
            .fp4_products = Fp4Products::kNone,
            .copy_stages = 1,
            .block_threads = 512,
            .spreads_blocks = false,
            .has_amd_matrices = matrices,
            .has_scaled_experts = matrices && wave64,
            .has_rotated_kernels = !wave64};
}

// A warp takes a whole wave: see lanes.cuh.
inline uint32_t hardware_threads(const AmdTarget& target, const Launch& launch) {
    return launch.geometry.threads / kLanes * target.wave_lanes;
}

}  // namespace sparkinfer::gpu
