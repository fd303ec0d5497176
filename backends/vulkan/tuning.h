// What the choice of kernels knows about a device.
#pragma once

#include <cstdint>

namespace sparkinfer::vulkan {

constexpr uint32_t kArgumentBytes = 256;

// The shape of cooperative matrices with F16 operands and F32 sums; all 0 if there are none.
struct MatrixShape {
    uint32_t m = 0, n = 0, k = 0;
};

struct Tuning {
    uint32_t lanes = 32;          // of a subgroup
    uint32_t most_threads = 256;  // of a workgroup: 256 or 512
    bool integer_dots = false;
    MatrixShape matrices;
    bool reduces_matrices = false;  // and turns sums into operands: VK_NV_cooperative_matrix2
    bool has_large_tiles = false;   // they need more than 32 KiB of shared memory
    // The multiply-adds in one submission, which a slow device of its kind ends in a fraction of a
    // watchdog's two seconds.
    uint64_t submission_work = 0;
};

}  // namespace sparkinfer::vulkan
