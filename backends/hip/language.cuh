// What HIP's headers would add to C++. They are not needed, so any clang can build the kernels.
#pragma once

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))

#define SI_DEVICE_FN __device__ inline __attribute__((always_inline))
#define SI_INLINED_LAMBDA __attribute__((always_inline))
#define SI_UNROLL _Pragma("unroll")
#define SI_NO_UNROLL _Pragma("unroll 1")

#ifdef __gfx950__
#define SI_WAVE_LANES 64
#else
#define SI_WAVE_LANES 32
#endif

// The body reads the arguments where they lie. A copy of them would go to scratch memory.
#define SI_KERNEL(name, Args, threads, blocks)                                                     \
    SI_CHECK_FAMILY(name);                                                                         \
    SI_DEVICE_FN void body_of_##name(const Args& args);                                            \
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(                                 \
                                          (threads) / 32 * SI_WAVE_LANES,                          \
                                          (threads) / 32 * SI_WAVE_LANES))) void si_##name(Args) { \
        body_of_##name(*(const Args*)__builtin_amdgcn_kernarg_segment_ptr());                      \
    }                                                                                              \
    SI_DEVICE_FN void body_of_##name(const Args& args)

// clang's own versions of the standard headers need these for the device.
#include <stddef.h>
extern "C" __device__ void* malloc(size_t);
extern "C" __device__ void free(void*);

#include <cmath>
#include <cstdint>
#include <cstring>

SI_DEVICE_FN void* memcpy(void* to, const void* from, size_t bytes) {
    return __builtin_memcpy(to, from, bytes);
}
SI_DEVICE_FN float fabsf(float value) {
    return __builtin_fabsf(value);
}
SI_DEVICE_FN float fmaf(float a, float b, float c) {
    return __builtin_fmaf(a, b, c);
}
SI_DEVICE_FN float fmaxf(float a, float b) {
    return __builtin_fmaxf(a, b);
}
SI_DEVICE_FN float fminf(float a, float b) {
    return __builtin_fminf(a, b);
}
SI_DEVICE_FN float rintf(float value) {
    return __builtin_rintf(value);
}
SI_DEVICE_FN double rint(double value) {
    return __builtin_rint(value);
}
SI_DEVICE_FN double ceil(double value) {
    return __builtin_ceil(value);
}
SI_DEVICE_FN float expf(float value) {
    return __builtin_expf(value);
}
SI_DEVICE_FN float logf(float value) {
    return __builtin_logf(value);
}
// The last factor undoes the rounding of the sum.
SI_DEVICE_FN float log1pf(float value) {
    const float sum = 1 + value;
    return sum == 1 ? value : logf(sum) * (value / (sum - 1));
}

namespace sparkinfer::gpu {

struct alignas(8) uint2 {
    uint32_t x, y;
};
struct uint3 {
    uint32_t x, y, z;
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};
struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};

}  // namespace sparkinfer::gpu
