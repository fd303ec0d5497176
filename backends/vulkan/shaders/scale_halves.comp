// Gives its scale to an F16 vector that an op has stored: see common/half_range.h.
//
// The scale depends on the whole vector, and a kernel that makes one sees only a part of it. So it
// stores plain halves. Where a half cannot hold its value, it also stores a spare: nine bits of the
// mantissa and seven of the exponent, whose eighth bit the half shows, as it does the sign. This
// kernel then sets a scale of 1, or else rewrites the vector under another. The grid is (row, slot).
#version 460
#include "common.glsl"
#include "vectors.glsl"

ARGUMENTS(ScaleHalvesArgs);

uint workgroup_max(uint value) {
    return workgroup_best(uvec2(value, 0)).x;
}

uint largest_of(uvec4 values) {
    return max(max(values.x, values.y), max(values.z, values.w));
}

uvec4 spread(uvec2 words) {
    return uvec4(words.x, words.x >> 16, words.y, words.y >> 16) & 0xffffu;
}

vec4 restored(Address vector, uint quad) {
    const uvec2 words = WordPairs(vector).at[quad];
    const uvec4 halves = spread(words), spares = spread(WordPairs(spares_of(args.vectors, vector)).at[quad]);
    const bvec4 is_normal = lessThan((halves & 0x7c00u) - 0x400u, uvec4(0x7800u));
    return uintBitsToFloat(mix((halves & 0xc000u) << 16 | spares << 14, floatBitsToUint(from_halves(words)), is_normal));
}

bool is_ordinary(int exponent) {
    return exponent >= kLeastOrdinary && exponent < kEndOfOrdinary;
}

float power_of_two(int exponent) {
    return uintBitsToFloat(uint(127 + exponent) << 23);
}

void main() {
    const Address vector = vector_at(args.vectors, gl_WorkGroupID.x, gl_WorkGroupID.y);
    const uint thread = thread_index(), quads = args.vectors.width / 4;
    uint largest = 0;
    for (uint i = thread; i < quads / 2; i += kThreads) {
        const uvec4 words = WordQuads(vector).at[i];
        largest = max(largest, largest_of(max(words << 1, words << 17)));
    }
    int shift = 0;
    if (!is_ordinary(int(workgroup_max(largest) >> 27) - 15)) {
        largest = 0;
        for (uint i = thread; i < quads; i += kThreads) {
            largest = max(largest, largest_of(floatBitsToUint(restored(vector, i)) & 0x7fffffffu));
        }
        largest = workgroup_max(largest);
        const int exponent = int(largest >> 23) - 127;
        if (!is_ordinary(exponent) && largest != 0 && exponent != 128) shift = min(kTarget - exponent, 126);
        for (uint i = thread; i < quads; i += kThreads) {
            WordPairs(vector).at[i] = to_halves(restored(vector, i) * power_of_two(shift));
        }
    }
    if (thread == 0) Floats(scale_of(args.vectors, vector)).at[0] = power_of_two(-shift);
}
