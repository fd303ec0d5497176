// The wave header's plain arithmetic.
#pragma once

#include SI_AMD_INSTRUCTIONS

namespace sparkinfer::gpu {

SI_DEVICE_FN uint32_t float_bits(float value) {
    return __builtin_bit_cast(uint32_t, value);
}
SI_DEVICE_FN float bits_float(uint32_t bits) {
    return __builtin_bit_cast(float, bits);
}
SI_DEVICE_FN uint32_t lowest_bit(uint32_t bits) {
    return __builtin_ffs(static_cast<int32_t>(bits)) - 1;
}
SI_DEVICE_FN uint32_t count_bits(uint32_t bits) {
    return __builtin_popcount(bits);
}

namespace amd {

SI_DEVICE_FN uint32_t nibbles_as_bytes(uint32_t nibbles) {
    return permute_bytes(nibbles >> 4, nibbles, 0x05010400);
}
SI_DEVICE_FN float saturated(float value, float limit) {
    return minimum(maximum(value, -limit), limit);
}

}  // namespace amd

SI_DEVICE_FN uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    return amd::permute_bytes(high, low, amd::nibbles_as_bytes(selector) & 0x07070707);
}
// As pick_bytes, but a selector's top bit spreads the sign of its byte.
SI_DEVICE_FN uint32_t select_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    const uint32_t picked = pick_bytes(low, high, selector),
                   spreads = (amd::nibbles_as_bytes(selector) >> 3 & 0x01010101) * 255;
    return (picked & ~spreads) | ((picked >> 7 & 0x01010101) * 255 & spreads);
}
SI_DEVICE_FN int32_t dot_bytes(uint32_t a, uint32_t b, int32_t sum) {
    return amd::dot_signed_bytes(a, b, sum);
}

SI_DEVICE_FN int32_t round_to_int(float value) {
    return fabsf(value) < 0x1p31F ? static_cast<int32_t>(rintf(value)) : 0;
}
SI_DEVICE_FN float fast_exp2(float value) {
    return amd::exp2(value);
}
SI_DEVICE_FN float fast_reciprocal(float value) {
    return amd::reciprocal(value);
}
SI_DEVICE_FN float fast_rsqrt(float value) {
    return amd::rsqrt(value);
}
SI_DEVICE_FN float max_or_nan(float a, float b) {
    return amd::maximum(a, b);
}

// The hardware's sine is too coarse. These are Taylor's series, within an eighth of a turn.
SI_DEVICE_FN float2 cos_sin_of_turns(float turns) {
    const float quarters = rintf(4 * turns), x = (4 * turns - quarters) * 1.57079633F, y = x * x;
    const float sine = fmaf(
        x * y, fmaf(y, fmaf(y, fmaf(y, 1.0F / 362880, -1.0F / 5040), 1.0F / 120), -1.0F / 6), x);
    const float cosine =
        fmaf(y, fmaf(y, fmaf(y, fmaf(y, 1.0F / 40320, -1.0F / 720), 1.0F / 24), -0.5F), 1);
    const int32_t quarter = round_to_int(quarters);
    const float2 turned = (quarter & 1) != 0 ? float2{-sine, cosine} : float2{cosine, sine};
    return (quarter & 2) != 0 ? float2{-turned.x, -turned.y} : turned;
}

SI_DEVICE_FN float2 unpack_halves(uint32_t pair) {
    return amd::from_halves(pair);
}
SI_DEVICE_FN uint32_t pack_halves(float low, float high) {
    return amd::to_halves(low, high);
}
SI_DEVICE_FN uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c) {
    return amd::fma_halves(a, b, c);
}
SI_DEVICE_FN uint32_t both_halves(uint32_t pair, uint32_t which) {
    return pick_bytes(pair, 0, which != 0 ? 0x3232 : 0x1010);
}

SI_DEVICE_FN uint32_t fp8_as_halves(uint32_t bytes) {
    const float2 pair = amd::from_fp8(bytes);
    return amd::to_halves(pair.x, pair.y);
}
SI_DEVICE_FN uint32_t pack_fp8(float low, float high) {
    return amd::to_fp8(amd::saturated(low, 448), amd::saturated(high, 448));
}

}  // namespace sparkinfer::gpu
