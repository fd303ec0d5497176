// A kernel's launch, and what a device allows.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

#include "gpu/kernel_args.h"

namespace sparkinfer::gpu {

#define SI_ALL_KERNELS(X)    \
    SI_GPU_KERNELS(X)        \
    SI_HOPPER_KERNELS(X)     \
    SI_WARP_FP4_KERNELS(X)   \
    SI_TENSOR_FP4_KERNELS(X) \
    SI_AMD_MATRIX_KERNELS(X) SI_SCALED_EXPERT_KERNELS(X) SI_ROTATED_KERNELS(X)

enum class Kernel : uint8_t {
#define SI_ENUMERATOR(name, Args) name,
    SI_ALL_KERNELS(SI_ENUMERATOR)
#undef SI_ENUMERATOR
};

#define SI_NAME(name, Args) #name,
inline constexpr std::array kKernelNames = {SI_ALL_KERNELS(SI_NAME)};
#undef SI_NAME

template <Kernel>
struct KernelArgs;
#define SI_ARGS(name, Args)           \
    template <>                       \
    struct KernelArgs<Kernel::name> { \
        using Type = Args;            \
    };
SI_ALL_KERNELS(SI_ARGS)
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

    [[nodiscard]] bool has(Kernel kernel) const {
#define SI_MATCH(name, Args) || kernel == Kernel::name
        if (false SI_HOPPER_KERNELS(SI_MATCH)) return has_hopper_kernels;
        if (false SI_WARP_FP4_KERNELS(SI_MATCH)) return fp4_products == Fp4Products::kInWarps;
        if (false SI_TENSOR_FP4_KERNELS(SI_MATCH))
            return fp4_products == Fp4Products::kInTensorMemory;
        if (false SI_AMD_MATRIX_KERNELS(SI_MATCH)) return has_amd_matrices;
        if (false SI_SCALED_EXPERT_KERNELS(SI_MATCH)) return has_scaled_experts;
        if (false SI_ROTATED_KERNELS(SI_MATCH)) return has_rotated_kernels;
#undef SI_MATCH
        return true;
    }
};

}  // namespace sparkinfer::gpu
