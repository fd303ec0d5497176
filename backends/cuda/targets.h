// NVIDIA's cards, and what the image for each can do.
#pragma once

#include <array>
#include <string_view>

#include "gpu/launch.h"

namespace sparkinfer::cuda {

struct Target {
    std::string_view image;
    uint32_t first, last;  // the compute capabilities that run it, where 8.6 is 86
    bool is_portable = false;
    // Its kernels wait for their predecessor themselves, so they may start before it ends.
    bool overlaps = false;
    bool has_fp8 = false, has_hopper_kernels = false;
    gpu::Fp4Products fp4_products = gpu::Fp4Products::kNone;
};

// A card takes the first that it can run. The driver compiles "ptx" as it loads it.
inline constexpr std::array kTargets = {
    Target{.image = "120f",
           .first = 120,
           .last = 129,
           .overlaps = true,
           .has_fp8 = true,
           .fp4_products = gpu::Fp4Products::kInWarps},
    Target{.image = "100f",
           .first = 100,
           .last = 109,
           .overlaps = true,
           .has_fp8 = true,
           .fp4_products = gpu::Fp4Products::kInTensorMemory},
    Target{.image = "90a",
           .first = 90,
           .last = 90,
           .overlaps = true,
           .has_fp8 = true,
           .has_hopper_kernels = true},
    Target{.image = "89", .first = 89, .last = 89, .has_fp8 = true},
    Target{.image = "80", .first = 80, .last = 89, .is_portable = true},
    Target{.image = "ptx", .first = 80, .last = UINT32_MAX, .is_portable = true}};

}  // namespace sparkinfer::cuda
