// Blackwell's block-scaled FP4 instructions. Scales are E4M3 for each 16 columns if kNvfp4, and
// otherwise E8M0 for each 32. The emulator models each call in blackwell_host.h.
#pragma once

#include "gpu/kernels/wave.cuh"

namespace sparkinfer::gpu {

#if __CUDA_ARCH__ == 1200

// As mma_f16, with 64 columns, eight to a word. Lanes t = 0 and 1 give the scales of A's rows g and
// g + 8, and lane t = 0 those of B's column g.
template <bool kNvfp4>
SI_DEVICE_FN void mma_fp4(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                          uint32_t a_scales, uint32_t b_scales) {
#define SI_MMA_FP4(count, type)                                                          \
    asm("mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::" count \
        ".f32.e2m1.e2m1.f32." type                                                       \
        " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3}, "                        \
        "%10, {0, 0}, %11, {0, 0};"                                                      \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                 \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "r"(a_scales),   \
          "r"(b_scales))
    if constexpr (kNvfp4) {
        SI_MMA_FP4("4X", "ue4m3");
    } else {
        SI_MMA_FP4("2X", "ue8m0");
    }
#undef SI_MMA_FP4
}

#else

// Tensor memory has 128 lanes of 512 words. An address is lane << 16 | column.

// One whole warp calls these two. The first writes the address to shared memory.
SI_DEVICE_FN void allocate_tensor_memory(uint32_t* address, uint32_t columns) {
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;" ::"r"(
                     shared_address(address)),
                 "r"(columns)
                 : "memory");
    asm volatile("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;" ::: "memory");
}
SI_DEVICE_FN void free_tensor_memory(uint32_t address, uint32_t columns) {
    asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" ::"r"(address),
                 "r"(columns)
                 : "memory");
}

SI_DEVICE_FN void order_tensor_work_after_wait() {
    asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}
SI_DEVICE_FN void sync_tensor_users() {
    asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
    sync_block();
    order_tensor_work_after_wait();
}

// One thread calls these three. The first copies 32 rows of 16 bytes to each quarter of the lanes.
SI_DEVICE_FN void start_scale_copy(uint32_t address, uint64_t rows) {
    asm volatile("tcgen05.cp.cta_group::1.32x128b.warpx4 [%0], %1;" ::"r"(address), "l"(rows)
                 : "memory");
}
// sums = A B^T, or sums plus that. Row r has its scales in lane r % 32, r / 32 columns on.
template <bool kNvfp4>
SI_DEVICE_FN void start_tensor_product(uint32_t sums, uint64_t a, uint64_t b, uint32_t instruction,
                                       uint32_t a_scales, uint32_t b_scales, bool adds) {
#define SI_TENSOR_PRODUCT(count)                                                          \
    asm volatile(                                                                         \
        "{ .reg .pred p; setp.ne.b32 p, %6, 0; "                                          \
        "tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.block" count                 \
        " [%0], %1, %2, %3, [%4], [%5], p; }" ::"r"(sums),                                \
        "l"(a), "l"(b), "r"(instruction), "r"(a_scales), "r"(b_scales), "r"(adds ? 1 : 0) \
        : "memory")
    if constexpr (kNvfp4) {
        SI_TENSOR_PRODUCT("16");
    } else {
        SI_TENSOR_PRODUCT("32");
    }
#undef SI_TENSOR_PRODUCT
}
SI_DEVICE_FN void arrive_after_tensor_work(uint64_t* barrier) {
    asm volatile(
        "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(
            shared_address(barrier))
        : "memory");
}

// A warp takes 16 lanes by 16 columns, as the sums of two mma_f16.
SI_DEVICE_FN void load_tensor_sums(float (&a)[4], float (&b)[4], uint32_t address) {
    asm volatile(
        "tcgen05.ld.sync.aligned.16x256b.x2.b32 {%0,%1,%2,%3,%4,%5,%6,%7}, [%8]; "
        "tcgen05.wait::ld.sync.aligned;"
        : "=f"(a[0]), "=f"(a[1]), "=f"(a[2]), "=f"(a[3]), "=f"(b[0]), "=f"(b[1]), "=f"(b[2]),
          "=f"(b[3])
        : "r"(address)
        : "memory");
}

#endif

}  // namespace sparkinfer::gpu
