// The sm_90a instructions that warp-specialised kernels use.
#pragma once

#include "gpu/kernels/wave.cuh"

// A call inside a run of products would make the compiler wait for each one.
#define SI_INLINED __attribute__((always_inline))

namespace sparkinfer::gpu {

SI_DEVICE_FN void init_barrier(uint64_t* barrier, uint32_t arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals)
                 : "memory");
}

SI_DEVICE_FN void arrive(uint64_t* barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

// Arrives once this thread's copy_16_async calls so far have landed.
SI_DEVICE_FN void arrive_after_copies(uint64_t* barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(barrier))
                 : "memory");
}

template <uint32_t kRegisters>
SI_DEVICE_FN void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <uint32_t kRegisters>
SI_DEVICE_FN void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// A place in a ring of barriers. A free slot's barrier is waited for at the opposite parity, which
// passes at once on the first lap.
struct RingPlace {
    uint32_t slot = 0, parity = 0;

    SI_DEVICE_FN void advance(uint32_t size) {
        if (++slot < size) return;
        slot = 0;
        parity ^= 1;
    }
};

// Describes rows of 64 halves, whose 16-byte piece c lies at place c ^ (row % 8). Adding 2 moves it
// on by 16 columns.
SI_DEVICE_FN uint64_t swizzled_operand(const void* rows) {
    constexpr uint64_t kEightRows = 1024 / 16, kSwizzle128 = 1;
    return (shared_address(rows) & 0x3ffff) >> 4 | uint64_t{1} << 16 | kEightRows << 32 |
           kSwizzle128 << 62;
}

SI_DEVICE_FN void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
SI_DEVICE_FN void end_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most kPending groups of products are running.
template <uint32_t kPending>
SI_DEVICE_FN void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving reads of sums ahead of a wait.
template <uint32_t kGroups>
SI_DEVICE_FN void pin(float (&sums)[kGroups][4]) {
    SI_UNROLL
    for (uint32_t i = 0; i < 4 * kGroups; ++i) {
        asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
    }
}

#define SI_SUMS_4(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define SI_SUMS_16(i) SI_SUMS_4(i), SI_SUMS_4(i + 1), SI_SUMS_4(i + 2), SI_SUMS_4(i + 3)

// Starts c += A B^T for four warps. Each holds 16 rows of A and of c as in mma_f16, c[i] being
// columns 8i onwards; B has 8 * kGroups rows in shared memory.
template <uint32_t kGroups>
SI_DEVICE_FN void start_product(float (&c)[kGroups][4], const uint32_t (&a)[4], uint64_t b) {
    if constexpr (kGroups == 4) {
        asm volatile(
            "wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {"
            "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
            "}, {%16, %17, %18, %19}, %20, 1, 1, 1, 0;"
            : SI_SUMS_16(0)
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
    } else if constexpr (kGroups == 8) {
        asm volatile(
            "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {"
            "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
            "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
            "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
            : SI_SUMS_16(0), SI_SUMS_16(4)
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
    } else {
        static_assert(kGroups == 16);
        asm volatile(
            "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
            "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
            "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
            "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
            "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
            "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
            : SI_SUMS_16(0), SI_SUMS_16(4), SI_SUMS_16(8), SI_SUMS_16(12)
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
    }
}

}  // namespace sparkinfer::gpu
