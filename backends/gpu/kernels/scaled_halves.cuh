// F16 vectors with a scale, which gives them the range of F32 (see common/half_range.h).
//
// The scale depends on the whole vector, and a kernel that makes one sees only a part of it. So it
// stores plain halves. Where a half cannot hold its value, it also stores a *spare*: nine bits of
// the mantissa and seven of the exponent, whose eighth bit the half shows, as it does the sign.
// Once the vector is whole, finish_halves gives it a scale of 1, or else rewrites it under another.
#pragma once

#include "common/half_range.h"
#include "gpu/kernels/maths.cuh"

namespace sparkinfer::gpu {

SI_DEVICE_FN uint32_t magnitude_bits(float value) {
    return float_bits(value) & 0x7fffffff;
}

SI_DEVICE_FN float power_of_two(int32_t exponent) {
    return bits_float(static_cast<uint32_t>(127 + exponent) << 23);
}

SI_DEVICE_FN float inverse_power_of_two(float power) {
    return bits_float((254U << 23) - float_bits(power));
}

template <class T>
SI_DEVICE_FN T* spares_of(const Vectors& vectors, uint32_t vector) {
    return reinterpret_cast<T*>(vectors.at(vector) + (vectors.stride - kScaleRoomBytes) / 2);
}

SI_DEVICE_FN float* scale_of(const Vectors& vectors, uint32_t vector) {
    return reinterpret_cast<float*>(vectors.at(vector) + vectors.stride - kScaleRoomBytes);
}

// A half's top bit is set if that half is a normal number.
SI_DEVICE_FN uint32_t normal_halves(uint32_t pair) {
    return (((pair & 0x7c007c00) + 0x04000400) & 0x78007800) + 0x78007800;
}
constexpr uint32_t kBothNormal = 0x80008000;

// Spares are cut off rather than rounded, which takes fewer instructions. Restoring adds half a
// step.
SI_DEVICE_FN uint32_t pack_spares(float low, float high) {
    return pick_bytes(float_bits(low) << 2, float_bits(high) << 2, 0x7632);
}

SI_DEVICE_FN float restored(uint32_t half, uint32_t spare) {
    const uint32_t exponent = half & 0x7c00;
    if (exponent != 0 && exponent != 0x7c00) return unpack_halves(half).x;
    const uint32_t bits = (half & 0xc000) << 16 | spare << 14;
    return bits_float(bits << 1 != 0 ? bits | 0x2000 : bits);
}

SI_DEVICE_FN void store_half(const Vectors& to, uint32_t vector, uint32_t column, float value) {
    const uint32_t half = pack_halves(value, 1);
    to.at<uint16_t>(vector)[column] = static_cast<uint16_t>(half);
    if ((normal_halves(half) & kBothNormal) != kBothNormal) {
        spares_of<uint16_t>(to, vector)[column] = static_cast<uint16_t>(pack_spares(value, 0));
    }
}

SI_DEVICE_FN void store_halves(const Vectors& to, uint32_t vector, uint32_t pair, float2 two) {
    const uint32_t halves = pack_halves(two.x, two.y);
    to.at<uint32_t>(vector)[pair] = halves;
    if ((normal_halves(halves) & kBothNormal) != kBothNormal) {
        spares_of<uint32_t>(to, vector)[pair] = pack_spares(two.x, two.y);
    }
}

SI_DEVICE_FN uint2 pack_quad(float4 four) {
    return {pack_halves(four.x, four.y), pack_halves(four.z, four.w)};
}

// Returns the halves that it stored.
SI_DEVICE_FN uint2 store_halves(const Vectors& to, uint32_t vector, uint32_t quad, float4 four) {
    const uint2 halves = pack_quad(four);
    to.at<uint2>(vector)[quad] = halves;
    if ((normal_halves(halves.x) & normal_halves(halves.y) & kBothNormal) != kBothNormal) {
        spares_of<uint2>(to, vector)[quad] = {pack_spares(four.x, four.y),
                                              pack_spares(four.z, four.w)};
    }
    return halves;
}

// The largest magnitude among some halves, as the top 15 bits of a word.
struct LargestHalf {
    uint32_t bits = 0;

    SI_DEVICE_FN void include(uint32_t pair) {
        bits = greater(bits, greater(pair << 1, pair << 17));
    }
};

// The threads that take a vector together. `max` synchronises them.
struct WarpTeam {
    static SI_DEVICE_FN uint32_t index() { return lane_index(); }
    static SI_DEVICE_FN uint32_t size() { return kLanes; }
    static SI_DEVICE_FN uint32_t max(uint32_t value) { return warp_max_unsigned(value); }
};

// It takes a word of shared memory for each warp.
struct BlockTeam {
    static SI_DEVICE_FN uint32_t index() { return thread_index(); }
    static SI_DEVICE_FN uint32_t size() { return block_threads(); }
    static SI_DEVICE_FN uint32_t max(uint32_t value) {
        const uint32_t mine = warp_max_unsigned(value);
        sync_block();
        if (lane_index() == 0) shared_at<uint32_t>(0)[warp_index()] = mine;
        sync_block();
        return warp_max_unsigned(
            lane_index() * kLanes < size() ? shared_at<uint32_t>(0)[lane_index()] : 0);
    }
};

// A whole team calls this once the vector is stored. Between them, its threads saw every half.
template <class Team>
SI_DEVICE_FN void finish_halves(const Vectors& vectors, uint32_t vector, LargestHalf seen) {
    const int32_t exponent = static_cast<int32_t>(Team::max(seen.bits) >> 27) - 15;
    int32_t shift = 0;
    if (exponent < kLeastOrdinaryExponent || exponent >= kEndOfOrdinaryExponents) [[unlikely]] {
        uint32_t* pairs = vectors.at<uint32_t>(vector);
        const auto exact = [&](uint32_t index) -> float2 {
            const uint32_t halves = load_result(pairs + index),
                           spares = load_result(spares_of<uint32_t>(vectors, vector) + index);
            return {restored(halves & 0xffff, spares & 0xffff),
                    restored(halves >> 16, spares >> 16)};
        };
        uint32_t largest = 0;
        for (uint32_t i = Team::index(); i < vectors.width / 2; i += Team::size()) {
            const float2 two = exact(i);
            largest = greater(largest, greater(magnitude_bits(two.x), magnitude_bits(two.y)));
        }
        shift = half_shift(Team::max(largest));
        for (uint32_t i = Team::index(); i < vectors.width / 2; i += Team::size()) {
            const float2 two = exact(i);
            pairs[i] = pack_halves(two.x * power_of_two(shift), two.y * power_of_two(shift));
        }
    }
    if (Team::index() == 0) *scale_of(vectors, vector) = power_of_two(-shift);
}

}  // namespace sparkinfer::gpu
