// hip/instructions.cuh for the emulator, which chooses the chip at run time.
//
// A wave is 32 fibres. On gfx950 each stands for two of the 64 lanes, which keep step: a lane whose
// bit 1 is clear, and the one 2 further on.
#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstring>

#include "blocks/half.h"
#include "common/mxfp8.h"
#include "fibres.h"
#include "language_host.h"

namespace sparkinfer::gpu::amd {

struct Chip {
    bool wave64, matrices, wrong_layout;
};
// Kernels find it without an argument, as they find their thread.
inline constinit thread_local Chip chip{};

inline bool is_wave64() {
    return chip.wave64;
}
inline bool has_matrices() {
    return chip.matrices;
}

inline uint32_t first_lane_of(uint32_t fibre) {
    return is_wave64() ? fibre / 2 * 4 + fibre % 2 : fibre;
}
inline uint32_t fibre_of(uint32_t lane) {
    return (is_wave64() ? lane / 4 * 2 + lane % 2 : lane) % kLanes;
}

inline uint32_t work_item() {
    return first_lane_of(emulator::place().thread);
}
inline uint32_t work_items() {
    return first_lane_of(emulator::place().geometry.threads);
}
inline uint3 work_group() {
    return std::bit_cast<uint3>(emulator::place().block);
}
inline uint3 work_groups() {
    return std::bit_cast<uint3>(emulator::place().geometry.grid);
}
inline uint8_t* local_memory() {
    return emulator::place().shared;
}

template <class T>
struct PerLane {
    T both[2];

    const T& operator[](uint32_t lane) const { return both[lane / 2 % 2]; }
};
template <class Work>
auto per_lane(const Work& work) {
    emulator::require(is_wave64(), "a thread of gfx1201 has only one lane");
    return PerLane<decltype(work(0))>{{work(work_item() % 64), work(work_item() % 64 + 2)}};
}
template <class Work>
void on_each_lane(const Work& work) {
    work(work_item() % (is_wave64() ? 64 : 32));
    if (is_wave64()) work(work_item() % 64 + 2);
}

inline uint32_t as_scalar(uint32_t value) {
    return value;
}
inline void wave_barrier() {
    const uint32_t nothing = 0;
    emulator::join_warp(&nothing, sizeof nothing);
}
inline void group_barrier() {
    emulator::join_block();
}

inline uint32_t read_lane(uint32_t value, uint32_t lane) {
    return emulator::join_warp(&value, sizeof value)[fibre_of(lane)].words[0];
}
template <uint32_t kCount>
void read_lanes(uint32_t (&words)[kCount], uint32_t lane) {
    std::memcpy(words, emulator::join_warp(words, sizeof words)[fibre_of(lane)].words,
                sizeof words);
}
template <uint32_t kCount>
void swap_with_neighbour(uint32_t (&words)[kCount]) {
    read_lanes(words, work_item() ^ 1);
}

inline uint32_t add_once(uint32_t* counter, uint32_t value) {
    return (*counter += value) - value;
}

using Piece = uint4;

template <bool kReadOnce>
Piece load_piece(const Piece* address) {
    return *address;
}
template <class T>
T anew(T value) {
    return value;
}
template <class Sum>
void settle(Sum (&)[4]) {}
inline uint64_t ticks_of_10_nanoseconds() {
    return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(10);
}

inline uint32_t permute_bytes(uint32_t high, uint32_t low, uint32_t selector) {
    const uint64_t bytes = low | uint64_t{high} << 32;
    if ((selector & 0xf8f8f8f8) != 0) emulator::require(false, "a byte selector is out of range");
    const auto picked = [&](uint32_t i) {
        return static_cast<uint32_t>(bytes >> (8 * (selector >> (8 * i) & 7)) & 255) << (8 * i);
    };
    return picked(0) | picked(1) | picked(2) | picked(3);
}
inline int32_t dot_signed_bytes(uint32_t a, uint32_t b, int32_t sum) {
    for (; b != 0; a >>= 8, b >>= 8) sum += static_cast<int8_t>(a) * static_cast<int8_t>(b);
    return sum;
}

// These three know no subnormal numbers.
inline float flushed(float value) {
    return std::abs(value) < 0x1p-126F ? std::copysign(0.0F, value) : value;
}
inline float exp2(float value) {
    return flushed(std::exp2(value));
}
inline float reciprocal(float value) {
    return flushed(1 / flushed(value));
}
inline float rsqrt(float value) {
    return 1 / std::sqrt(flushed(value));
}
inline float maximum(float a, float b) {
    return std::isnan(a) || a > b ? a : b;
}
inline float minimum(float a, float b) {
    return std::isnan(a) || a < b ? a : b;
}

inline float2 from_halves(uint32_t pair) {
    return {f16_to_f32(pair & 0xffff), f16_to_f32(pair >> 16)};
}
inline uint32_t to_halves(float low, float high) {
    return f32_to_f16(low) | uint32_t{f32_to_f16(high)} << 16;
}
inline uint32_t to_fp8(float low, float high) {
    const auto code = [](float value) -> uint32_t {
        return mxfp8::to_e4m3(std::abs(value) > 464 ? NAN : value);
    };
    return code(low) | code(high) << 8;
}
inline float2 from_fp8(uint32_t bytes) {
    return {mxfp8::from_e4m3(bytes & 255), mxfp8::from_e4m3(bytes >> 8 & 255)};
}
inline uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c) {
    const float2 x = from_halves(a), y = from_halves(b), z = from_halves(c);
    return to_halves(x.x * y.x + z.x, x.y * y.y + z.y);
}

}  // namespace sparkinfer::gpu::amd

#include "matrices_host.h"
