// What a GPU compiler adds to C++, for the emulators.
#pragma once

#include <cstdint>

#include "kernel_table.h"

#define SI_DEVICE_FN inline
#define SI_INLINED_LAMBDA
#define SI_UNROLL
#define SI_NO_UNROLL
#define SI_KERNEL(name, Args, threads, blocks)                                              \
    SI_CHECK_FAMILY(name);                                                                  \
    inline void si_##name(const Args& args);                                                \
    inline const emulator::KernelEntry entry_of_##name(                                     \
        Kernel::name, [](const void* args) { si_##name(*static_cast<const Args*>(args)); }, \
        threads, sizeof(Args));                                                             \
    inline void si_##name(const Args& args)

namespace sparkinfer::gpu {

// Aligned as on a device, so that the alignment sanitizer finds what would fault there.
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
