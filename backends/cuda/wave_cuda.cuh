// The wave header for NVIDIA cards from sm_80. gpu/kernels/wave.cuh says what each call means.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

#define SI_DEVICE_FN __device__ __forceinline__
#define SI_INLINED_LAMBDA
#define SI_UNROLL _Pragma("unroll")
#define SI_NO_UNROLL _Pragma("unroll 1")
// ptxas warns of bounds that exceed the 1,536 threads of an sm_89 or sm_120 processor.
#if __CUDA_ARCH__ == 890 || __CUDA_ARCH__ == 1200
#define SI_BLOCKS(threads, blocks) ((threads) * (blocks) <= 1536 ? (blocks) : 1536 / (threads))
#else
#define SI_BLOCKS(threads, blocks) (blocks)
#endif
#define SI_KERNEL(name, Args, threads, blocks) \
    SI_CHECK_FAMILY(name);                     \
    extern "C" __global__ __launch_bounds__(   \
        threads, SI_BLOCKS(threads, blocks)) void si_##name(const __grid_constant__ Args args)

namespace sparkinfer::gpu {

constexpr uint32_t kAllLanes = 0xffffffff;
constexpr uint32_t kCopyStages = 2, kMostBlockThreads = 1024;

SI_DEVICE_FN uint32_t thread_index() {
    return threadIdx.x;
}
SI_DEVICE_FN uint32_t block_threads() {
    return blockDim.x;
}
SI_DEVICE_FN uint3 block_index() {
    return blockIdx;
}
SI_DEVICE_FN uint3 grid_size() {
    return {gridDim.x, gridDim.y, gridDim.z};
}

SI_DEVICE_FN uint8_t* shared_memory() {
    extern __shared__ __align__(1024) uint8_t memory[];
    return memory;
}
SI_DEVICE_FN uint32_t shared_address(const void* pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

SI_DEVICE_FN void sync_block() {
    __syncthreads();
}
SI_DEVICE_FN void sync_warp() {
    __syncwarp();
}
SI_DEVICE_FN uint32_t shuffle_bits(uint32_t value, uint32_t lane) {
    return __shfl_sync(kAllLanes, value, lane);
}
SI_DEVICE_FN uint32_t shuffle_xor_bits(uint32_t value, uint32_t mask) {
    return __shfl_xor_sync(kAllLanes, value, mask);
}
SI_DEVICE_FN uint32_t warp_max_unsigned(uint32_t value) {
    return __reduce_max_sync(kAllLanes, value);
}
SI_DEVICE_FN uint32_t lanes_where(bool condition) {
    return __ballot_sync(kAllLanes, condition);
}
SI_DEVICE_FN uint32_t warp_add_unsigned(uint32_t value) {
    return __reduce_add_sync(kAllLanes, value);
}
SI_DEVICE_FN uint32_t atomic_add(uint32_t* counter, uint32_t value) {
    return atomicAdd(counter, value);
}

SI_DEVICE_FN uint32_t float_bits(float value) {
    return __float_as_uint(value);
}
SI_DEVICE_FN float bits_float(uint32_t bits) {
    return __uint_as_float(bits);
}
SI_DEVICE_FN uint32_t lowest_bit(uint32_t bits) {
    return __ffs(bits) - 1;
}
SI_DEVICE_FN uint32_t count_bits(uint32_t bits) {
    return __popc(bits);
}
SI_DEVICE_FN uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    return __byte_perm(low, high, selector);
}
// As pick_bytes, but a selector's top bit spreads the sign of its byte. That saves masking it.
SI_DEVICE_FN uint32_t select_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    uint32_t result;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
    return result;
}
SI_DEVICE_FN int32_t round_to_int(float value) {
    return __float2int_rn(value);
}
SI_DEVICE_FN float fast_exp2(float value) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}
SI_DEVICE_FN float fast_reciprocal(float value) {
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}
SI_DEVICE_FN float fast_rsqrt(float value) {
    return rsqrtf(value);
}
SI_DEVICE_FN float2 cos_sin_of_turns(float turns) {
    float2 result;
    sincospif(2 * turns, &result.y, &result.x);
    return result;
}

SI_DEVICE_FN float2 unpack_halves(uint32_t pair) {
    return __half22float2(*reinterpret_cast<const __half2*>(&pair));
}
SI_DEVICE_FN uint32_t pack_halves(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
SI_DEVICE_FN uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c) {
    uint32_t result;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}
// One of a pair of halves, twice over. As an operand of fma_halves it costs no instruction.
SI_DEVICE_FN uint32_t both_halves(uint32_t pair, uint32_t which) {
    const __half2 halves = *reinterpret_cast<const __half2*>(&pair);
    const __half2 both = which != 0 ? __high2half2(halves) : __low2half2(halves);
    return *reinterpret_cast<const uint32_t*>(&both);
}
SI_DEVICE_FN float max_or_nan(float a, float b) {
    float result;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    return result;
}

#if __CUDA_ARCH__ >= 890

// The two E4M3 values in the low bytes.
SI_DEVICE_FN uint32_t fp8_as_halves(uint32_t bytes) {
    uint32_t pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<uint16_t>(bytes)));
    return pair;
}
// Two E4M3 values, rounded to nearest even and saturating.
SI_DEVICE_FN uint32_t pack_fp8(float low, float high) {
    uint16_t pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}
SI_DEVICE_FN void mma_fp8(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
        "{%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#else

// An E4M3 value is the half with its bits one place lower, times 256. Only a NaN's bits carry into
// the sign when 1 is added, and they become a NaN addend.
SI_DEVICE_FN uint32_t fp8_as_halves(uint32_t bytes) {
    const uint32_t spread = __byte_perm(bytes, 0, 0x1404), magnitudes = spread & 0x7f007f00;
    const uint32_t nans = ((magnitudes + 0x01000100) >> 15 & 0x00010001) * 0x7e00;
    return fma_halves((spread & 0x80008000) | magnitudes >> 1, 0x5c005c00, nans);
}

// This build's limits say that it has no FP8, so nothing reaches these.
SI_DEVICE_FN uint32_t pack_fp8(float, float) {
    __trap();
    return 0;
}
SI_DEVICE_FN void mma_fp8(float (&)[4], const uint32_t (&)[4], uint32_t, uint32_t) {
    __trap();
}

#endif

#define SI_MMA_INT8(a_type)                                             \
    asm("mma.sync.aligned.m16n8k32.row.col.s32." a_type                 \
        ".s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])                \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

template <bool kSignedA>
SI_DEVICE_FN void mma_int8(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    if constexpr (kSignedA) {
        SI_MMA_INT8("s8");
    } else {
        SI_MMA_INT8("u8");
    }
}
SI_DEVICE_FN void mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
SI_DEVICE_FN void load_matrices(uint32_t (&m)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row))
                 : "memory");
}
SI_DEVICE_FN void load_matrices_transposed(uint32_t (&m)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// ptxas sees to this itself.
template <class T>
SI_DEVICE_FN T unhoisted(T value) {
    return value;
}

template <class T>
SI_DEVICE_FN T load_result(const T* address) {
    return __ldcg(address);
}

SI_DEVICE_FN float4 load_once(const float4* address) {
    return __ldcs(address);
}
SI_DEVICE_FN void store_once(float4* address, float4 value) {
    __stcs(address, value);
}

SI_DEVICE_FN void copy_16_async(void* to, const void* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from)
                 : "memory");
}
SI_DEVICE_FN void wait_for_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

SI_DEVICE_FN uint64_t nanoseconds() {
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

#if __CUDA_ARCH__ >= 900

// L2 policies, as createpolicy encodes them. Streams must not push out code and activations.
constexpr uint64_t kEvictFirst = 0x12F0000000000000, kEvictNormal = 0x1000000000000000;

SI_DEVICE_FN void spin_cycles(uint32_t cycles) {
    for (const uint32_t start = clock(); static_cast<uint32_t>(clock()) - start < cycles;) {
    }
}
SI_DEVICE_FN void pause_nanoseconds(uint32_t time) {
    __nanosleep(time);
}

SI_DEVICE_FN void let_next_kernel_start() {
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
}
SI_DEVICE_FN void wait_for_previous_kernel() {
    asm volatile("griddepcontrol.wait;" ::: "memory");
}

// Unlike a test of the lane index, this lets the compiler keep the operands in uniform registers.
SI_DEVICE_FN bool elect_one() {
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
                 : "=r"(elected));
    return elected != 0;
}

SI_DEVICE_FN void prefetch_to_l2(const void* from, uint32_t bytes) {
    if (!elect_one()) return;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

SI_DEVICE_FN void order_before_fetch() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

SI_DEVICE_FN void init_fetch(uint64_t* barrier) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared_address(barrier)) : "memory");
    order_before_fetch();
}

template <bool kReadOnce>
SI_DEVICE_FN void fetch(uint64_t* barrier, void* to, const void* from, uint32_t bytes) {
    if (!elect_one()) return;
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
                 "r"(bytes)
                 : "memory");
    // With shared::cluster, sm_120 calls a routine of the driver's, whose stacks take gigabytes.
    asm volatile(
        "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], "
        "[%1], %2, [%3], %4;" ::"r"(shared_address(to)),
        "l"(from), "r"(bytes), "r"(shared_address(barrier)),
        "l"(kReadOnce ? kEvictFirst : kEvictNormal)
        : "memory");
}

#define SI_BARRIER_TEST "mbarrier.try_wait"

#else

// Before sm_90 kernels run strictly in turn, so no pause can help another. Every lane copies.
SI_DEVICE_FN void spin_cycles(uint32_t) {}
SI_DEVICE_FN void pause_nanoseconds(uint32_t) {}
SI_DEVICE_FN void let_next_kernel_start() {}
SI_DEVICE_FN void wait_for_previous_kernel() {}
SI_DEVICE_FN void prefetch_to_l2(const void*, uint32_t) {}
SI_DEVICE_FN void order_before_fetch() {}

SI_DEVICE_FN void init_fetch(uint64_t* barrier) {
    asm volatile("mbarrier.init.shared.b64 [%0], 32;" ::"r"(shared_address(barrier)) : "memory");
}

template <bool kReadOnce>
SI_DEVICE_FN void fetch(uint64_t* barrier, void* to, const void* from, uint32_t bytes) {
    for (uint32_t offset = threadIdx.x % 32 * 16; offset < bytes; offset += 32 * 16) {
        copy_16_async(static_cast<uint8_t*>(to) + offset,
                      static_cast<const uint8_t*>(from) + offset);
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(barrier))
                 : "memory");
}

#define SI_BARRIER_TEST "mbarrier.test_wait"

#endif

SI_DEVICE_FN void wait_for_fetch(uint64_t* barrier, uint32_t parity) {
    uint32_t done;
    do {
        asm volatile("{ .reg .pred p; " SI_BARRIER_TEST
                     ".parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(shared_address(barrier)), "r"(parity)
                     : "memory");
    } while (done == 0);
}

}  // namespace sparkinfer::gpu
