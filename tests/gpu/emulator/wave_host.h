// The wave header for the emulator. gpu/kernels/wave.cuh says what each call means.
#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstring>
#include <numbers>

#include "blocks/blocks.h"
#include "fibres.h"
#include "language_host.h"

namespace sparkinfer::gpu {

constexpr uint32_t kCopyStages = 2, kMostBlockThreads = 1024;

inline uint32_t thread_index() {
    return emulator::place().thread;
}
inline uint32_t block_threads() {
    return emulator::place().geometry.threads;
}
inline uint3 block_index() {
    return std::bit_cast<uint3>(emulator::place().block);
}
inline uint3 grid_size() {
    return std::bit_cast<uint3>(emulator::place().geometry.grid);
}
inline uint8_t* shared_memory() {
    return emulator::place().shared;
}

inline const emulator::Deposit* exchange(uint32_t word) {
    return emulator::join_warp(&word, sizeof word);
}

inline void sync_block() {
    emulator::join_block();
}
inline void sync_warp() {
    exchange(0);
}
inline uint32_t shuffle_bits(uint32_t value, uint32_t lane) {
    return exchange(value)[lane % kLanes].words[0];
}
inline uint32_t shuffle_xor_bits(uint32_t value, uint32_t mask) {
    return shuffle_bits(value, thread_index() ^ mask);
}

inline uint32_t warp_max_unsigned(uint32_t value) {
    const emulator::Deposit* lanes = exchange(value);
    for (uint32_t i = 0; i < kLanes; ++i) value = std::max(value, lanes[i].words[0]);
    return value;
}

inline uint32_t warp_add_unsigned(uint32_t value) {
    const emulator::Deposit* lanes = exchange(value);
    uint32_t sum = 0;
    for (uint32_t i = 0; i < kLanes; ++i) sum += lanes[i].words[0];
    return sum;
}

inline uint32_t lanes_where(bool condition) {
    return warp_add_unsigned(condition ? 1U << thread_index() % kLanes : 0);
}

inline uint32_t atomic_add(uint32_t* counter, uint32_t value) {
    return (*counter += value) - value;
}

inline uint32_t float_bits(float value) {
    return std::bit_cast<uint32_t>(value);
}
inline float bits_float(uint32_t bits) {
    return std::bit_cast<float>(bits);
}
inline uint32_t lowest_bit(uint32_t bits) {
    return std::countr_zero(bits);
}
inline uint32_t count_bits(uint32_t bits) {
    return std::popcount(bits);
}
inline int32_t round_to_int(float value) {
    return std::isnan(value) ? 0 : static_cast<int32_t>(std::lrintf(value));
}
inline float fast_exp2(float value) {
    return std::exp2(value);
}
inline float fast_reciprocal(float value) {
    return 1 / value;
}
inline float fast_rsqrt(float value) {
    return 1 / std::sqrt(value);
}

inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    const uint64_t bytes = low | uint64_t{high} << 32;
    uint32_t result = 0;
    for (uint32_t i = 0; i < 4; ++i) {
        result |= (bytes >> (8 * (selector >> (4 * i) & 7)) & 255) << (8 * i);
    }
    return result;
}

inline uint32_t select_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    uint32_t result = pick_bytes(low, high, selector);
    for (uint32_t i = 0; i < 4; ++i) {
        const uint32_t byte = 255U << (8 * i);
        if ((selector >> (4 * i) & 8) == 0) continue;
        result = (result >> (8 * i) & 128) != 0 ? result | byte : result & ~byte;
    }
    return result;
}

inline float2 cos_sin_of_turns(float turns) {
    const double angle = 2 * std::numbers::pi * turns;
    return {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))};
}

inline float2 unpack_halves(uint32_t pair) {
    return {f16_to_f32(pair & 0xffff), f16_to_f32(pair >> 16)};
}

inline uint32_t pack_halves(float low, float high) {
    return f32_to_f16(low) | uint32_t{f32_to_f16(high)} << 16;
}

inline uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c) {
    const float2 x = unpack_halves(a), y = unpack_halves(b), z = unpack_halves(c);
    return pack_halves(x.x * y.x + z.x, x.y * y.y + z.y);
}

inline uint32_t both_halves(uint32_t pair, uint32_t which) {
    return (pair >> (16 * which) & 0xffff) * 0x10001;
}

inline float max_or_nan(float a, float b) {
    return std::isnan(a) || a > b ? a : b;
}

// An E4M3 value is the half with its bits one place lower, times 256.
inline float fp8_value(uint32_t code) {
    return (code & 127) == 127 ? NAN : 256 * f16_to_f32((code & 128) << 8 | (code & 127) << 7);
}

inline uint32_t fp8_as_halves(uint32_t bytes) {
    return pack_halves(fp8_value(bytes), fp8_value(bytes >> 8));
}

inline uint32_t pack_fp8(float low, float high) {
    const auto code = [](float value) -> uint32_t {
        if (std::isnan(value)) return 127;
        const float magnitude = std::min(std::abs(value), 448.0F);
        const int exponent = std::max(std::ilogb(magnitude), -6);
        const auto eighths =
            static_cast<uint32_t>(std::lrintf(std::ldexp(magnitude, 3 - exponent)));
        return (std::signbit(value) ? 128 : 0) | (8 * (exponent + 6) + eighths);
    };
    return code(low) | code(high) << 8;
}

// Replaces each lane's four words of A and two of B with its four sums of A B. A word holds kCount
// codes, which `left` and `right` decode.
template <class Sum, class Code, auto left, auto right>
void multiply_deposits(emulator::Deposit* lanes) {
    constexpr uint32_t kCount = sizeof(uint32_t) / sizeof(Code), kDepth = 8 * kCount;
    Code a_codes[16][kDepth], b_codes[8][kDepth];
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
        const uint32_t g = lane / 4, first = lane % 4 * kCount;
        const uint32_t* words = lanes[lane].words;
        for (uint32_t half = 0; half < 2; ++half) {
            const uint32_t column = first + half * kDepth / 2;
            std::memcpy(a_codes[g] + column, words + 2 * half, sizeof *words);
            std::memcpy(a_codes[g + 8] + column, words + 2 * half + 1, sizeof *words);
            std::memcpy(b_codes[g] + column, words + 4 + half, sizeof *words);
        }
    }
    Sum a[16][kDepth], b[kDepth][8];
    for (uint32_t row = 0; row < 16; ++row) {
        for (uint32_t k = 0; k < kDepth; ++k) a[row][k] = left(a_codes[row][k]);
    }
    for (uint32_t k = 0; k < kDepth; ++k) {
        for (uint32_t column = 0; column < 8; ++column) b[k][column] = right(b_codes[column][k]);
    }
    using Row [[gnu::vector_size(8 * sizeof(Sum))]] = Sum;
    for (uint32_t row = 0; row < 16; ++row) {
        Row sums{}, factors;
        for (uint32_t k = 0; k < kDepth; ++k) {
            std::memcpy(&factors, b[k], sizeof factors);
            sums += a[row][k] * factors;
        }
        for (uint32_t column = 0; column < 8; ++column) {
            const Sum sum = sums[column];
            lanes[row % 8 * 4 + column / 2].words[row / 8 * 2 + column % 2] =
                std::bit_cast<uint32_t>(sum);
        }
    }
}

template <class Code, auto left, auto right = left, class Sum>
void multiply_fragments(Sum (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    const uint32_t mine[6] = {a[0], a[1], a[2], a[3], b0, b1};
    const emulator::Deposit* lanes =
        emulator::join_warp(mine, sizeof mine, multiply_deposits<Sum, Code, left, right>);
    for (uint32_t i = 0; i < 4; ++i)
        c[i] += std::bit_cast<Sum>(lanes[thread_index() % kLanes].words[i]);
}

template <bool kSigned>
int32_t byte_value(uint8_t code) {
    return kSigned ? static_cast<int8_t>(code) : code;
}

template <bool kSignedA>
void mma_int8(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    multiply_fragments<uint8_t, byte_value<kSignedA>, byte_value<true>>(c, a, b0, b1);
}
inline void mma_fp8(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    multiply_fragments<uint8_t, fp8_value>(c, a, b0, b1);
}
inline void mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    multiply_fragments<uint16_t, f16_to_f32>(c, a, b0, b1);
}

// half_at(rows of one matrix, g, column) gives one half of this lane's word. All lanes read before
// any goes on, as in one instruction.
template <class HalfAt>
void load_halves(uint32_t (&m)[4], const void* row, const HalfAt& half_at) {
    const uint4 mine = *static_cast<const uint4*>(row);
    const emulator::Deposit* lanes = emulator::join_warp(&mine, sizeof mine);
    const uint32_t g = thread_index() % kLanes / 4, t = thread_index() % 4;
    for (uint32_t i = 0; i < 4; ++i) {
        m[i] = half_at(lanes + 8 * i, g, 2 * t) | half_at(lanes + 8 * i, g, 2 * t + 1) << 16;
    }
}

inline uint32_t half_of(const emulator::Deposit* rows, uint32_t row, uint32_t column) {
    return rows[row].words[column / 2] >> (column % 2 * 16) & 0xffff;
}

inline void load_matrices(uint32_t (&m)[4], const void* row) {
    load_halves(m, row, half_of);
}
inline void load_matrices_transposed(uint32_t (&m)[4], const void* row) {
    load_halves(m, row, [](const emulator::Deposit* rows, uint32_t g, uint32_t column) {
        return half_of(rows, column, g);
    });
}

template <class T>
T unhoisted(T value) {
    return value;
}

template <class T>
T load_result(const T* address) {
    return *address;
}

inline float4 load_once(const float4* address) {
    return *address;
}
inline void store_once(float4* address, float4 value) {
    *address = value;
}

inline void copy_16_async(void* to, const void* from) {
    emulator::start_copy(to, from, 16);
}
inline void wait_for_copies() {
    emulator::finish_copies();
}

inline void init_fetch(uint64_t* barrier) {
    emulator::init_barrier(barrier);
}
template <bool kReadOnce>
void fetch(uint64_t* barrier, void* to, const void* from, uint32_t bytes) {
    sync_warp();
    if (thread_index() % kLanes == 0) emulator::start_fetch(barrier, to, from, bytes);
}
inline void wait_for_fetch(uint64_t* barrier, uint32_t parity) {
    emulator::finish_fetch(barrier, parity);
}

inline uint64_t nanoseconds() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Kernels run in turn here, and memory has no caches.
inline void let_next_kernel_start() {}
inline void wait_for_previous_kernel() {}
inline void spin_cycles(uint32_t) {}
inline void pause_nanoseconds(uint32_t) {}
inline void order_before_fetch() {}
inline void prefetch_to_l2(const void*, uint32_t) {
    sync_warp();
}

}  // namespace sparkinfer::gpu
