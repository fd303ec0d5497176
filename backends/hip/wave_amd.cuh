// The wave header for gfx950 and gfx1201. gpu/kernels/wave.cuh says what each call means.
// Kernels run in turn and copies end before they return: other waves hide their latency.
#pragma once

#include "hip/matrices.cuh"

// AMD has its own version of the kernel wide_matmul, in this header.
#define SI_OWN_WIDE_MATMUL "hip/wide_sums.cuh"

namespace sparkinfer::gpu {

constexpr uint32_t kCopyStages = 1, kMostBlockThreads = 512;

SI_DEVICE_FN uint8_t* shared_memory() {
    return amd::local_memory();
}

template <class T>
SI_DEVICE_FN T unhoisted(T value) {
    return amd::anew(value);
}

template <class T>
SI_DEVICE_FN T load_result(const T* address) {
    return *address;
}
SI_DEVICE_FN float4 load_once(const float4* address) {
    return __builtin_bit_cast(float4,
                              amd::load_piece<true>(reinterpret_cast<const amd::Piece*>(address)));
}
SI_DEVICE_FN void store_once(float4* address, float4 value) {
    *address = value;
}

SI_DEVICE_FN void copy_16_async(void* to, const void* from) {
    *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
}

// A batch of loads is in flight at once: all of a 4-bit tile. Those past the end repeat the last.
template <bool kReadOnce>
SI_DEVICE_FN void fetch(uint64_t*, void* to, const void* from, uint32_t bytes) {
    constexpr uint32_t kMostBatch = 5;
    const uint32_t count = bytes / sizeof(amd::Piece), lanes = amd::wave_lanes(),
                   batch = amd::is_wave64() ? 3 : kMostBatch;
    sync_warp();
    amd::on_each_lane([&](uint32_t lane) {
        lane = amd::anew(lane);
        SI_NO_UNROLL
        for (uint32_t first = 0; first < count; first += batch * lanes) {
            const auto place = [&](uint32_t i) {
                const uint32_t index = first + i * lanes + lane;
                return index < count ? index : count - 1;
            };
            amd::Piece pieces[kMostBatch];
            SI_UNROLL
            for (uint32_t i = 0; i < batch; ++i) {
                pieces[i] =
                    amd::load_piece<kReadOnce>(static_cast<const amd::Piece*>(from) + place(i));
            }
            SI_UNROLL
            for (uint32_t i = 0; i < batch; ++i) static_cast<amd::Piece*>(to)[place(i)] = pieces[i];
        }
    });
    sync_warp();
}

SI_DEVICE_FN uint64_t nanoseconds() {
    return 10 * amd::ticks_of_10_nanoseconds();
}

SI_DEVICE_FN void wait_for_copies() {}
SI_DEVICE_FN void init_fetch(uint64_t*) {}
SI_DEVICE_FN void wait_for_fetch(uint64_t*, uint32_t) {}
SI_DEVICE_FN void order_before_fetch() {}
SI_DEVICE_FN void prefetch_to_l2(const void*, uint32_t) {}
SI_DEVICE_FN void let_next_kernel_start() {}
SI_DEVICE_FN void wait_for_previous_kernel() {}
SI_DEVICE_FN void spin_cycles(uint32_t) {}
SI_DEVICE_FN void pause_nanoseconds(uint32_t) {}

}  // namespace sparkinfer::gpu
