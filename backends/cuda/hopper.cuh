// The sm_90a instructions that warp-specialised kernels use.
#pragma once

#include <type_traits>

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

// At the barrier of that place in block `rank` of the cluster.
SI_DEVICE_FN void arrive_in(uint32_t rank, uint64_t* barrier) {
    asm volatile(
        "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; "
        "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(shared_address(barrier)),
        "r"(rank)
        : "memory");
}

SI_DEVICE_FN void sync_cluster() {
    sync_warp();
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// These four are for one thread. The first arrives, and makes the barrier wait for the bytes too.
SI_DEVICE_FN void expect_bytes(uint64_t* barrier, uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
                 "r"(bytes)
                 : "memory");
}
SI_DEVICE_FN void start_fetch(uint64_t* barrier, void* to, const void* from, uint32_t bytes) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(shared_address(to)),
        "l"(from), "r"(bytes), "r"(shared_address(barrier))
        : "memory");
}
// To the same places in both blocks of the cluster.
SI_DEVICE_FN void start_fetch_for_both(uint64_t* barrier, void* to, const void* from,
                                       uint32_t bytes) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
        "[%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
        "l"(from), "r"(bytes), "r"(shared_address(barrier)), "h"(uint16_t{3})
        : "memory");
}
SI_DEVICE_FN void start_prefetch(const void* from, uint32_t bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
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

// Describes pieces of 8 x 8 halves, by the bytes between neighbours along the summed dimension and
// along the other. Adding 1 moves it on by 16 bytes.
SI_DEVICE_FN uint64_t plain_operand(const void* pieces, uint32_t summed_bytes,
                                    uint32_t other_bytes) {
    return (shared_address(pieces) & 0x3ffff) >> 4 | uint64_t{summed_bytes / 16} << 16 |
           uint64_t{other_bytes / 16} << 32;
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
template <class Sum, uint32_t kGroups>
SI_DEVICE_FN void pin(Sum (&sums)[kGroups][4]) {
    SI_UNROLL
    for (uint32_t i = 0; i < 4 * kGroups; ++i) {
        if constexpr (std::is_same_v<Sum, float>) {
            asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
        } else {
            asm volatile("" : "+r"(sums[i / 4][i % 4])::"memory");
        }
    }
}

// A thread's sums for N columns, as an instruction's text and as its operands.
#define SI_TEXT_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define SI_TEXT_64 \
    SI_TEXT_32     \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SI_TEXT_128                                                                    \
    SI_TEXT_64                                                                         \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SI_TEXT_256                                                                                \
    SI_TEXT_128                                                                                    \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"             \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"             \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, " \
    "%127"
#define SI_SUMS_8(as, i) as(c[i][0]), as(c[i][1]), as(c[i][2]), as(c[i][3])
#define SI_SUMS_32(as, i) \
    SI_SUMS_8(as, i), SI_SUMS_8(as, i + 1), SI_SUMS_8(as, i + 2), SI_SUMS_8(as, i + 3)
#define SI_SUMS_64(as, i) SI_SUMS_32(as, i), SI_SUMS_32(as, i + 4)
#define SI_SUMS_128(as, i) SI_SUMS_64(as, i), SI_SUMS_64(as, i + 8)
#define SI_SUMS_256(as, i) SI_SUMS_128(as, i), SI_SUMS_128(as, i + 16)
#define SI_PRODUCT(n, types, as, text, ...)                                                   \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n types " {" SI_TEXT_##n "}, " text ";" \
                 : SI_SUMS_##n(as, 0)                                                         \
                 : __VA_ARGS__)

// Starts c += A B^T for four warps. Each holds 16 rows of A and of c as in mma_f16, c[i] being
// columns 8i onwards; B has 8 * kGroups rows in shared memory, or as many columns if kTransposed.
template <bool kTransposed = false, uint32_t kGroups>
SI_DEVICE_FN void start_product(float (&c)[kGroups][4], const uint32_t (&a)[4], uint64_t b) {
    static_assert(kGroups == 4 || kGroups == 8 || kGroups == 16 || kGroups == 32);
#define SI_CASE(n, text)                                                                     \
    if constexpr (8 * kGroups == n)                                                          \
    SI_PRODUCT(n, "k16.f32.f16.f16", "+f", text, "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), \
               "l"(b), "n"(kTransposed ? 1 : 0))
    SI_CASE(32, "{%16, %17, %18, %19}, %20, 1, 1, 1, %21");
    SI_CASE(64, "{%32, %33, %34, %35}, %36, 1, 1, 1, %37");
    SI_CASE(128, "{%64, %65, %66, %67}, %68, 1, 1, 1, %69");
    SI_CASE(256, "{%128, %129, %130, %131}, %132, 1, 1, 1, %133");
#undef SI_CASE
}

// The same with A in shared memory too: 16 columns of halves, or 32 of bytes.
template <uint32_t kGroups>
SI_DEVICE_FN void start_shared_product(float (&c)[kGroups][4], uint64_t a, uint64_t b) {
    static_assert(kGroups == 8 || kGroups == 16 || kGroups == 32);
#define SI_CASE(n, text)            \
    if constexpr (8 * kGroups == n) \
    SI_PRODUCT(n, "k16.f32.f16.f16", "+f", text ", 1, 1, 1, 0, 0", "l"(a), "l"(b))
    SI_CASE(64, "%32, %33");
    SI_CASE(128, "%64, %65");
    SI_CASE(256, "%128, %129");
#undef SI_CASE
}
SI_DEVICE_FN void start_shared_product(int32_t (&c)[32][4], uint64_t a, uint64_t b) {
    SI_PRODUCT(256, "k32.s32.s8.s8", "+r", "%128, %129, 1", "l"(a), "l"(b));
}
SI_DEVICE_FN void start_fp8_product(float (&c)[32][4], uint64_t a, uint64_t b) {
    SI_PRODUCT(256, "k32.f32.e4m3.e4m3", "+f", "%128, %129, 1, 1, 1", "l"(a), "l"(b));
}

}  // namespace sparkinfer::gpu
