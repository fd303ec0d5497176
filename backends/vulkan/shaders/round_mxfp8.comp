// Rounds floats to what MXFP8 holds, as common/mxfp8.h says.
// An octet takes a block; the grid is (columns, row, slot).
#version 460
#include "common.glsl"
#include "vectors.glsl"

ARGUMENTS(RoundMxfp8Args);

float round_to_e4m3(float value) {
    if (!is_finite(value)) return uintBitsToFloat(0x7fc00000u);
    const float magnitude = min(abs(value), 448);
    const uint bits = floatBitsToUint(magnitude);
    const float rounded = magnitude < 1.0 / 64 ? roundEven(magnitude * 512) / 512
                                               : uintBitsToFloat((bits + 0x7ffffu + (bits >> 20 & 1u)) & 0xfff00000u);
    return value < 0 ? -rounded : rounded;
}

void main() {
    const uint column = 4 * (gl_WorkGroupID.x * kThreads + thread_index());
    if (column >= args.source.width) return;
    vec4 values = load_floats(vector_at(args.source, gl_WorkGroupID.y, gl_WorkGroupID.z), column);
    const float largest = block_magnitude(values);
    const uint exponent = args.is_activation != 0
                              ? max((floatBitsToUint(largest) + 0x400000u) >> 23, 8) - 8
                              : (floatBitsToUint(max(largest, 1e-10) * (1.0 / 448)) + 0x7fffffu) >> 23;
    const float inverse = uintBitsToFloat((254 - exponent) << 23);
    const float scale = uintBitsToFloat(exponent != 0 ? exponent << 23 : 0x400000u);
    [[unroll]] for (uint i = 0; i < 4; ++i) values[i] = round_to_e4m3(values[i] * inverse) * scale;
    FloatQuads(vector_at(args.target, gl_WorkGroupID.y, gl_WorkGroupID.z)).at[column / 4] = values;
}
