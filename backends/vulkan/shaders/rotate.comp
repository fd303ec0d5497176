// Divides, rotates and quantises, in the order of common/rotation.h.
// A workgroup of 128 takes 256 values, a butterfly to each thread; the grid is (columns, row, slot).
#version 460
#include "common.glsl"
#include "vectors.glsl"

ARGUMENTS(RotateArgs);

const uint kSize = 256;
shared float values[kSize];

float sign_of(uint signs, uint index) {
    return (signs >> index % 32 & 1u) != 0 ? 1 : -1;
}

shared uint before[8], after[8];

void main() {
    const uint thread = thread_index(), first = gl_WorkGroupID.x * kSize;
    if (thread == 0) {
        before = args.before;
        after = args.after;
    }
    barrier();
    const Address source = vector_at(args.source, gl_WorkGroupID.y, gl_WorkGroupID.z);
    for (uint i = thread; i < kSize; i += kThreads) {
        float value = Floats(source).at[first + i];
        if (args.divisors != kNull) value = divide_exactly(value, Floats(args.divisors).at[first + i]);
        values[i] = value * sign_of(before[i / 32], i);
    }
    barrier();
    for (uint stride = 1; stride < kSize; stride *= 2) {
        const uint low = thread / stride * 2 * stride + thread % stride;
        const float left = values[low], right = values[low + stride];
        values[low] = left + right;
        values[low + stride] = left - right;
        barrier();
    }
    if (thread >= kSize / 4) return;
    vec4 rotated;
    [[unroll]] for (uint i = 0; i < 4; ++i) {
        const uint index = 4 * thread + i;
        rotated[i] = values[index] * (sign_of(after[index / 32], index) / 16);
    }
    store(args.target, vector_at(args.target, gl_WorkGroupID.y, gl_WorkGroupID.z), first + 4 * thread, rotated);
}
