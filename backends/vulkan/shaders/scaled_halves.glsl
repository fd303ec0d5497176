// How an F16 vector gets its scale: see common/half_range.h.
//
// The scale depends on the whole vector, and most kernels see only a part of it. So they store plain
// halves. Where a half cannot hold its value, they also store a spare: nine bits of the mantissa and
// seven of the exponent, whose eighth bit the half shows, as it does the sign. scale_halves.comp then
// sets a scale of 1, or else rewrites the vector under another.
#include "vectors.glsl"

uint workgroup_max(uint value) {
    return workgroup_best(uvec2(value, 0)).x;
}

uint largest_of(uvec4 values) {
    return max(max(values.x, values.y), max(values.z, values.w));
}

uvec4 spread(uvec2 words) {
    return uvec4(words.x, words.x >> 16, words.y, words.y >> 16) & 0xffffu;
}

vec4 restored(uvec2 words, uvec2 spares) {
    const uvec4 halves = spread(words), bits = (halves & 0xc000u) << 16 | spread(spares) << 14;
    const bvec4 is_normal = lessThan((halves & 0x7c00u) - 0x400u, uvec4(0x7800u));
    return uintBitsToFloat(mix(mix(bits, bits | 0x2000u, notEqual(bits << 1, uvec4(0))), floatBitsToUint(from_halves(words)), is_normal));
}

uint largest_magnitude(vec4 values) {
    return largest_of(floatBitsToUint(values) & 0x7fffffffu);
}

bool is_ordinary(int exponent) {
    return exponent >= kLeastOrdinary && exponent < kEndOfOrdinary;
}

// For a vector whose largest magnitude has these F32 bits.
int half_shift(uint largest) {
    const int exponent = int(largest >> 23) - 127;
    return is_ordinary(exponent) || largest == 0 || exponent == 128 ? 0 : min(kTarget - exponent, 126);
}

float power_of_two(int exponent) {
    return uintBitsToFloat(uint(127 + exponent) << 23);
}
