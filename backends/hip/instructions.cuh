// AMD's instructions, one call each, in terms of the hardware's own lanes. The emulator has a
// version of this file, and runs everything above it as it ships.
#pragma once

#include "hip/language.cuh"

namespace sparkinfer::gpu::amd {

SI_DEVICE_FN constexpr bool is_wave64() {
    return SI_WAVE_LANES == 64;
}
SI_DEVICE_FN constexpr bool has_matrices() {
#ifdef SI_PLAIN_MATRICES
    return false;
#else
    return true;
#endif
}

SI_DEVICE_FN uint32_t work_item() {
    return __builtin_amdgcn_workitem_id_x();
}
SI_DEVICE_FN uint32_t work_items() {
    return __builtin_amdgcn_workgroup_size_x();
}
SI_DEVICE_FN uint3 work_group() {
    return {__builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workgroup_id_y(),
            __builtin_amdgcn_workgroup_id_z()};
}
// From version 5 of the code object, the hidden arguments open with these.
SI_DEVICE_FN uint3 work_groups() {
    return *(const uint3*)__builtin_amdgcn_implicitarg_ptr();
}
SI_DEVICE_FN uint8_t* local_memory() {
    extern __attribute__((shared, aligned(128))) uint8_t memory[];
    return memory;
}

// What each of the lanes that make one thread holds for itself: see lanes.cuh.
template <class T>
struct PerLane {
    T mine;

    [[nodiscard]] SI_DEVICE_FN const T& operator[](uint32_t) const { return mine; }
};
// work(lane) is the part of a thread that differs among its lanes.
template <class Work>
SI_DEVICE_FN auto per_lane(const Work& work) {
    return PerLane<decltype(work(0))>{work(work_item() % SI_WAVE_LANES)};
}
template <class Work>
SI_DEVICE_FN void on_each_lane(const Work& work) {
    work(work_item() % SI_WAVE_LANES);
}

// For a value on which the wave agrees.
SI_DEVICE_FN uint32_t as_scalar(uint32_t value) {
    return __builtin_amdgcn_readfirstlane(value);
}
// Lanes keep step anyway. This keeps the compiler from moving memory accesses across it.
SI_DEVICE_FN void wave_barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
SI_DEVICE_FN void group_barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

SI_DEVICE_FN uint32_t read_lane(uint32_t value, uint32_t lane) {
    return __builtin_constant_p(lane) ? __builtin_amdgcn_readlane(value, lane)
                                      : __builtin_amdgcn_ds_bpermute(4 * lane, value);
}
template <uint32_t kCount>
SI_DEVICE_FN void read_lanes(uint32_t (&words)[kCount], uint32_t lane) {
    SI_UNROLL
    for (uint32_t& word : words) word = read_lane(word, lane);
}
// Replaces each word with that of the lane whose number differs in its lowest bit.
template <uint32_t kCount>
SI_DEVICE_FN void swap_with_neighbour(uint32_t (&words)[kCount]) {
    SI_UNROLL
    for (uint32_t& word : words) word = __builtin_amdgcn_update_dpp(0U, word, 0xb1, 15, 15, true);
}

// In shared memory. Both lanes of a thread of gfx950 get what the first one read.
SI_DEVICE_FN uint32_t add_once(uint32_t* counter, uint32_t value) {
    uint32_t before = 0;
    if (!is_wave64() || (work_item() & 2) == 0) {
        before =
            __hip_atomic_fetch_add(counter, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
    }
    return is_wave64() ? __builtin_amdgcn_update_dpp(0U, before, 0x44, 15, 15, true) : before;
}

template <class T, uint32_t kCount>
using Vector = T __attribute__((ext_vector_type(kCount)));

using Piece = Vector<uint32_t, 4>;

template <bool kReadOnce>
SI_DEVICE_FN Piece load_piece(const Piece* address) {
    return kReadOnce ? __builtin_nontemporal_load(address) : *address;
}

// The value, but what follows from it is not hoisted from loops, where it would hold registers.
template <class T>
SI_DEVICE_FN T anew(T value) {
    asm volatile("" : "+v"(value));
    return value;
}
// Left to itself, the compiler issues a loop's matrix instructions long before it adds up their
// results, and runs out of registers.
template <class Sum>
SI_DEVICE_FN void settle(Sum (&sums)[4]) {
    asm volatile("" : "+v"(sums[0]), "+v"(sums[1]), "+v"(sums[2]), "+v"(sums[3]));
}

SI_DEVICE_FN uint64_t ticks_of_10_nanoseconds() {
    return __builtin_readsteadycounter();
}

// Byte i of the result is byte selector[i] of high:low. 12 gives 0, and more give 255.
SI_DEVICE_FN uint32_t permute_bytes(uint32_t high, uint32_t low, uint32_t selector) {
    return __builtin_amdgcn_perm(high, low, selector);
}
SI_DEVICE_FN int32_t dot_signed_bytes(uint32_t a, uint32_t b, int32_t sum) {
#ifdef __gfx950__
    return __builtin_amdgcn_sdot4(a, b, sum, false);
#else
    return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
#endif
}
SI_DEVICE_FN float exp2(float value) {
    return __builtin_amdgcn_exp2f(value);
}
SI_DEVICE_FN float reciprocal(float value) {
    return __builtin_amdgcn_rcpf(value);
}
SI_DEVICE_FN float rsqrt(float value) {
    return __builtin_amdgcn_rsqf(value);
}
// These two keep a NaN.
SI_DEVICE_FN float maximum(float a, float b) {
    return __builtin_elementwise_maximum(a, b);
}
SI_DEVICE_FN float minimum(float a, float b) {
    return __builtin_elementwise_minimum(a, b);
}

using Halves = Vector<_Float16, 2>;

SI_DEVICE_FN float2 from_halves(uint32_t pair) {
    const auto halves = __builtin_bit_cast(Halves, pair);
    return {halves.x, halves.y};
}
// Neither of the conversions to a narrower type saturates.
SI_DEVICE_FN uint32_t to_halves(float low, float high) {
    return __builtin_bit_cast(uint32_t,
                              (Halves{static_cast<_Float16>(low), static_cast<_Float16>(high)}));
}
SI_DEVICE_FN uint32_t to_fp8(float low, float high) {
    return __builtin_amdgcn_cvt_pk_fp8_f32(low, high, 0, false) & 0xffff;
}
SI_DEVICE_FN float2 from_fp8(uint32_t bytes) {
    return __builtin_bit_cast(float2, __builtin_amdgcn_cvt_pk_f32_fp8(bytes, false));
}
SI_DEVICE_FN uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c) {
    return __builtin_bit_cast(uint32_t, __builtin_elementwise_fma(__builtin_bit_cast(Halves, a),
                                                                  __builtin_bit_cast(Halves, b),
                                                                  __builtin_bit_cast(Halves, c)));
}

// D = A B, 16 by 16. Lane l has i = l % 16 and h = l / 16. It brings some columns of row i of A,
// and the same rows of column i of B. It gets rows 4h to 4h + 3 of column i of D from gfx950, and
// rows 8h to 8h + 7 from gfx1201. Each target defines only its own.
template <class T, uint32_t kCount>
struct Sums {
    T rows[kCount];
};
struct HalfOperands {
    uint4 a, b;
};
struct ScaledOperands {
    uint4 fp4;       // A: columns 32h to 32h + 31
    uint32_t scale;  // of those, as an exponent
    uint4 fp8[2];    // B: rows 16h to 16h + 15, and those 64 further on
};

// Adds to `sums`. The lanes of a thread may bring different parts of A.
__device__ void mfma_bytes(const PerLane<uint4>& a, uint4 b, int32_t (&sums)[4]);
__device__ Sums<float, 4> mfma_halves(uint2 a, uint2 b);
__device__ Sums<float, 4> mfma_fp8(uint2 a, uint2 b);
// 32 halves deep, with each lane's own operands and sums.
__device__ void mfma_halves(const PerLane<HalfOperands>& operands, PerLane<Sums<float, 4>>& sums);
// Adds to `sums`. B's scales are all 1.
__device__ void mfma_scaled(const PerLane<ScaledOperands>& operands, float (&sums)[4]);

template <bool kSignedB>
__device__ Sums<int32_t, 8> wmma_bytes(uint2 a, uint2 b);
__device__ Sums<float, 8> wmma_halves(uint4 a, uint4 b, const Sums<float, 8>& c);
__device__ Sums<float, 8> wmma_fp8(uint2 a, uint2 b);

template <class T, uint32_t kCount, class From>
SI_DEVICE_FN Vector<T, kCount> as_vector(const From& from) {
    return __builtin_bit_cast(Vector<T, kCount>, from);
}
template <class T, uint32_t kCount>
SI_DEVICE_FN Sums<T, kCount> as_sums(Vector<T, kCount> vector) {
    return __builtin_bit_cast(Sums<T, kCount>, vector);
}

#ifdef __gfx950__

SI_DEVICE_FN void mfma_bytes(const PerLane<uint4>& a, uint4 b, int32_t (&sums)[4]) {
    const auto d = __builtin_amdgcn_mfma_i32_16x16x64_i8(as_vector<int32_t, 4>(a.mine),
                                                         as_vector<int32_t, 4>(b),
                                                         as_vector<int32_t, 4>(sums), 0, 0, 0);
    memcpy(sums, &d, sizeof sums);
}
SI_DEVICE_FN Sums<float, 4> mfma_halves(uint2 a, uint2 b) {
    return as_sums<float, 4>(__builtin_amdgcn_mfma_f32_16x16x16f16(
        as_vector<_Float16, 4>(a), as_vector<_Float16, 4>(b), Vector<float, 4>{}, 0, 0, 0));
}
SI_DEVICE_FN void mfma_halves(const PerLane<HalfOperands>& operands,
                              PerLane<Sums<float, 4>>& sums) {
    sums.mine = as_sums<float, 4>(__builtin_amdgcn_mfma_f32_16x16x32_f16(
        as_vector<_Float16, 8>(operands.mine.a), as_vector<_Float16, 8>(operands.mine.b),
        as_vector<float, 4>(sums.mine), 0, 0, 0));
}
SI_DEVICE_FN Sums<float, 4> mfma_fp8(uint2 a, uint2 b) {
    return as_sums<float, 4>(__builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(
        __builtin_bit_cast(int64_t, a), __builtin_bit_cast(int64_t, b), Vector<float, 4>{}, 0, 0,
        0));
}
SI_DEVICE_FN void mfma_scaled(const PerLane<ScaledOperands>& operands, float (&sums)[4]) {
    constexpr int kE2m1 = 4, kE4m3 = 0, kOne = 127;
    const uint4 fp4[2] = {operands.mine.fp4, {}};
    const auto d = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
        as_vector<int32_t, 8>(fp4), as_vector<int32_t, 8>(operands.mine.fp8),
        as_vector<float, 4>(sums), kE2m1, kE4m3, 0, operands.mine.scale, 0, kOne);
    memcpy(sums, &d, sizeof sums);
}

#else

template <bool kSignedB>
SI_DEVICE_FN Sums<int32_t, 8> wmma_bytes(uint2 a, uint2 b) {
    return as_sums<int32_t, 8>(__builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(
        true, as_vector<int32_t, 2>(a), kSignedB, as_vector<int32_t, 2>(b), Vector<int32_t, 8>{},
        false));
}
SI_DEVICE_FN Sums<float, 8> wmma_halves(uint4 a, uint4 b, const Sums<float, 8>& c) {
    return as_sums<float, 8>(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(
        as_vector<_Float16, 8>(a), as_vector<_Float16, 8>(b), as_vector<float, 8>(c)));
}
SI_DEVICE_FN Sums<float, 8> wmma_fp8(uint2 a, uint2 b) {
    return as_sums<float, 8>(__builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(
        as_vector<int32_t, 2>(a), as_vector<int32_t, 2>(b), Vector<float, 8>{}));
}

#endif

}  // namespace sparkinfer::gpu::amd
