// The one way in which portable kernels reach the hardware. SI_WAVE_HEADER names the version for a
// chip family or for the host emulator, which gives these calls and plain arithmetic ones:
//
// Warps have 32 lanes, and all of them join each shuffle, reduction and matrix call. Lane l has
// g = l / 4 and t = l % 4.
//   mma_f16(c, a, b0, b1)   c += A B, 16 x 16 by 16 x 8. a[0..3] hold columns 2t and 2t + 1 of rows
//                           g and g + 8, then the columns 8 further on; b0 and b1 hold those rows
//                           of column g; c holds columns 2t and 2t + 1 of row g, then of row g + 8.
//   mma_int8, mma_fp8       The same with 32 columns: bytes 4t to 4t + 3, then 16 further on.
//   pack_halves(low, high)  Rounds to nearest even. What F16 cannot hold becomes infinite.
//   load_matrices(m, row)   Four 8 x 8 matrices of halves in shared memory; lane l points at row
//                           l % 8 of matrix l / 8, and gets halves 2t and 2t + 1 of each row g.
//   fetch<once>(barrier, to, from, bytes)
//                           A warp starts a copy to shared memory. wait_for_fetch(barrier, n % 2)
//                           waits for the barrier's n-th. A thread that wrote to the destination
//                           calls order_before_fetch before the synchronisation that precedes it.
//   kCopyStages             2 if copies run in the background, so that a block fills one buffer
//                           while it reads another. 1 if they end before their call returns.
//   unhoisted(value)        The value, made here: neither its inputs nor what follows from it
//                           hold registers for longer.
//   let_next_kernel_start, wait_for_previous_kernel
//                           Kernels overlap. Until the wait, a kernel reads only weights, the pass
//                           and state of its own, and after it reads results with load_result.
#pragma once

#include SI_WAVE_HEADER

#include "gpu/kernel_args.h"

namespace sparkinfer::gpu {

SI_DEVICE_FN uint32_t lane_index() {
    return thread_index() % kLanes;
}
SI_DEVICE_FN uint32_t warp_index() {
    return thread_index() / kLanes;
}
// For all lanes together. The compiler then knows that they agree, and uses uniform registers.
SI_DEVICE_FN uint32_t uniform_warp_index() {
    return shuffle_bits(warp_index(), 0);
}

template <class T>
SI_DEVICE_FN constexpr T lesser(T a, T b) {
    return a < b ? a : b;
}
template <class T>
SI_DEVICE_FN T greater(T a, T b) {
    return a > b ? a : b;
}

template <class T>
SI_DEVICE_FN T* shared_at(uint32_t offset) {
    return reinterpret_cast<T*>(shared_memory() + offset);
}

template <class T>
SI_DEVICE_FN T& element(void* array, uint32_t index) {
    return static_cast<T*>(array)[index];
}
template <class T>
SI_DEVICE_FN T element(const void* array, uint32_t index) {
    return static_cast<const T*>(array)[index];
}

SI_DEVICE_FN float shuffle(float value, uint32_t lane) {
    return bits_float(shuffle_bits(float_bits(value), lane));
}
SI_DEVICE_FN float shuffle_xor(float value, uint32_t mask) {
    return bits_float(shuffle_xor_bits(float_bits(value), mask));
}

// A fetch that the whole block calls and then reads. One warp `starts` it, if that is enough.
SI_DEVICE_FN void fetch_for_block(bool starts, uint64_t* barrier, void* to, const void* from,
                                  uint32_t bytes) {
    if constexpr (kCopyStages > 1) {
        if (starts) fetch<false>(barrier, to, from, bytes);
    } else {
        const uint32_t share = round_up(divide_up(bytes, block_threads() / kLanes), 16),
                       first = lesser(warp_index() * share, bytes);
        fetch<false>(barrier, static_cast<uint8_t*>(to) + first,
                     static_cast<const uint8_t*>(from) + first, lesser(share, bytes - first));
    }
}
SI_DEVICE_FN void wait_for_block_fetch(uint64_t* barrier, uint32_t parity) {
    kCopyStages > 1 ? wait_for_fetch(barrier, parity) : sync_block();
}

// Over each run of kWidth lanes.
template <uint32_t kWidth = kLanes>
SI_DEVICE_FN float lanes_sum(float value) {
    SI_UNROLL
    for (uint32_t mask = kWidth / 2; mask > 0; mask /= 2) value += shuffle_xor(value, mask);
    return value;
}

template <uint32_t kWidth = kLanes>
SI_DEVICE_FN float lanes_max(float value) {
    SI_UNROLL
    for (uint32_t mask = kWidth / 2; mask > 0; mask /= 2) {
        value = fmaxf(value, shuffle_xor(value, mask));
    }
    return value;
}

SI_DEVICE_FN bool is_first_thread() {
    const uint3 block = block_index();
    return (block.x | block.y | block.z | thread_index()) == 0;
}

SI_DEVICE_FN void wait_for_inputs(const Header& header) {
    const bool stamps = header.stamp != nullptr && is_first_thread();
    wait_for_previous_kernel();
    if (stamps) *header.stamp = nanoseconds();
}

// An idle block keeps its place until the next kernel has been dealt out.
SI_DEVICE_FN void keep_place(uint32_t dealing_nanoseconds = 2500) {
    let_next_kernel_start();
    pause_nanoseconds(dealing_nanoseconds);
}

// A launch that `follows` reads nothing of its predecessor's, and runs beside it. That is safe
// because the predecessor lets it start only once their inputs are ready. It waits at its end
// instead, so that a later kernel's wait covers both.
class Turn {
public:
    SI_DEVICE_FN Turn(const Header& header, uint32_t follows) : follows_(follows != 0) {
        if (!follows_) wait_for_previous_kernel();
        if (header.stamp != nullptr && is_first_thread()) *header.stamp = nanoseconds();
        let_next_kernel_start();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    SI_DEVICE_FN ~Turn() {
        if (follows_ && is_first_thread()) wait_for_previous_kernel();
    }

private:
    bool follows_;
};

}  // namespace sparkinfer::gpu
