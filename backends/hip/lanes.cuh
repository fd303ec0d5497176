// How a warp of 32 threads lies in a wave, and what passes between its threads.
//
// A warp takes a whole wave, so that its branches are the wave's: matrix instructions and barriers
// ignore which lanes are active. Thread 4g + t lies where those instructions want its operands.
//   gfx1201   In lane 16 (t / 2) + 2g + t % 2.
//   gfx950    In lane 16t + 4 (g / 2) + g % 2, and again 2 lanes further on. The two do the same
//             work in step, except in copies and in some matrix instructions, which they share.
#pragma once

#include SI_AMD_INSTRUCTIONS

#include "gpu/layout.h"

namespace sparkinfer::gpu {
namespace amd {

SI_DEVICE_FN uint32_t wave_lanes() {
    return is_wave64() ? 64 : 32;
}
// Both only move bits, so they also serve for a mask to flip.
SI_DEVICE_FN uint32_t lane_of(uint32_t thread) {
    return is_wave64() ? (thread & 3) << 4 | (thread >> 1 & 12) | (thread >> 2 & 1)
                       : (thread & 2) << 3 | (thread >> 1 & 14) | (thread & 1);
}
SI_DEVICE_FN uint32_t thread_of(uint32_t lane) {
    return is_wave64() ? (lane & 12) << 1 | (lane & 1) << 2 | (lane >> 4 & 3)
                       : (lane & 14) << 1 | (lane >> 3 & 2) | (lane & 1);
}
SI_DEVICE_FN bool is_second_of_thread(uint32_t lane) {
    return (lane & 2) != 0;
}
SI_DEVICE_FN uint32_t thread_in_warp() {
    return thread_of(work_item());
}

}  // namespace amd

SI_DEVICE_FN uint32_t thread_index() {
    return amd::as_scalar(amd::work_item() / amd::wave_lanes()) % kLanes * kLanes |
           amd::thread_in_warp();
}
SI_DEVICE_FN uint32_t block_threads() {
    return amd::work_items() / amd::wave_lanes() * kLanes;
}
SI_DEVICE_FN uint3 block_index() {
    return amd::work_group();
}
SI_DEVICE_FN uint3 grid_size() {
    return amd::work_groups();
}

SI_DEVICE_FN void sync_block() {
    amd::group_barrier();
}
SI_DEVICE_FN void sync_warp() {
    amd::wave_barrier();
}
SI_DEVICE_FN uint32_t shuffle_bits(uint32_t value, uint32_t lane) {
    return amd::read_lane(value, amd::lane_of(lane));
}
SI_DEVICE_FN uint32_t shuffle_xor_bits(uint32_t value, uint32_t mask) {
    return amd::read_lane(value, amd::work_item() % amd::wave_lanes() ^ amd::lane_of(mask));
}

SI_DEVICE_FN uint32_t warp_max_unsigned(uint32_t value) {
    SI_UNROLL
    for (uint32_t mask = 1; mask < kLanes; mask *= 2) {
        const uint32_t other = shuffle_xor_bits(value, mask);
        value = other > value ? other : value;
    }
    return amd::as_scalar(value);
}
SI_DEVICE_FN uint32_t warp_add_unsigned(uint32_t value) {
    SI_UNROLL
    for (uint32_t mask = 1; mask < kLanes; mask *= 2) value += shuffle_xor_bits(value, mask);
    return amd::as_scalar(value);
}
SI_DEVICE_FN uint32_t lanes_where(bool condition) {
    return warp_add_unsigned(condition ? 1U << amd::thread_in_warp() : 0);
}
SI_DEVICE_FN uint32_t atomic_add(uint32_t* counter, uint32_t value) {
    return amd::add_once(counter, value);
}

}  // namespace sparkinfer::gpu
