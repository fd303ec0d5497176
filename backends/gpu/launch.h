// A kernel's launch, and what a device allows.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

#include "gpu/kernel_args.h"

namespace sparkinfer::gpu {

#define SI_NAME(family) #family,
inline constexpr std::array kFamilyNames = {SI_FAMILIES(SI_NAME)};
#undef SI_NAME

#define SI_NAME(family, name, Args) #name,
inline constexpr std::array kKernelNames = {SI_KERNELS(SI_NAME)};
#undef SI_NAME

template <Kernel>
struct KernelArgs;
#define SI_ARGS(family, name, Args)   \
    template <>                       \
    struct KernelArgs<Kernel::name> { \
        using Type = Args;            \
    };
SI_KERNELS(SI_ARGS)
#undef SI_ARGS

struct Grid {
    uint32_t x = 1, y = 1, z = 1;
};

struct Geometry {
    Grid grid;
    uint32_t threads = 0;
    uint32_t shared_bytes = 0;
};

struct Launch {
    Kernel kernel;
    Geometry geometry;
    std::vector<std::byte> args;
    bool overlaps = false;  // may start before the previous kernel ends

    template <Kernel kKernel>
    static Launch of(const Geometry& geometry, const typename KernelArgs<kKernel>::Type& args) {
        const auto bytes = std::as_bytes(std::span(&args, 1));
        return {kKernel, geometry, {bytes.begin(), bytes.end()}};
    }

    void set_header(const Header& header) { std::memcpy(args.data(), &header, sizeof header); }
};

// Where block-scaled FP4 products keep their sums, if the device has any.
enum class Fp4Products : uint8_t { kNone, kInWarps, kInTensorMemory };

struct Limits {
    uint32_t processors;
    uint32_t block_shared_bytes;  // the most that one block can have
    uint32_t half_shared_bytes;   // the most that leaves room for a second block like it
    bool has_hopper_kernels, has_fp8;
    Fp4Products fp4_products;
    uint32_t copy_stages = 2, block_threads = 1024;  // as the kernels' wave header has them
    bool spreads_blocks = true;  // a single row's kernels share out each processor, to overlap
    bool has_amd_matrices = false, has_scaled_experts = false, has_rotated_kernels = false;

    [[nodiscard]] bool has(Family family) const {
        switch (family) {
            case Family::few_rows_matmul:
            case Family::large_batch_products: return copy_stages > 1;
            case Family::warpgroup_matmul:
            case Family::warpgroup_panels:
            case Family::warpgroup_attention: return has_hopper_kernels;
            case Family::tensor_panels_fp4: return fp4_products == Fp4Products::kInTensorMemory;
            case Family::warp_panels_fp4: return fp4_products == Fp4Products::kInWarps;
            case Family::check_matrices: return has_amd_matrices;
            case Family::scaled_experts: return has_scaled_experts;
            case Family::rotated_gate_up: return has_rotated_kernels;
            default: return true;
        }
    }
    [[nodiscard]] bool has(Kernel kernel) const { return has(family_of(kernel)); }
};

}  // namespace sparkinfer::gpu
