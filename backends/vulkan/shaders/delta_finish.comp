// target = rms(result, norm) * silu(gate), or * sigmoid(gate) with a decay for each channel.
// An octet takes a head; the grid is (heads, row).
#version 460
#include "common.glsl"
#include "vectors.glsl"

ARGUMENTS(DeltaFinishArgs);

void main() {
    const uint begin = (gl_WorkGroupID.x * kThreads + thread_index()) / kOctet * args.size, row = gl_WorkGroupID.y;
    if (begin >= args.target.width) return;
    const Address results = vector_at(args.results, row, 0);
    const uint first = 4 * (thread_index() % kOctet);
    float squares = 0;
    for (uint column = first; column < args.size; column += kBlock) {
        const vec4 values = load_floats(results, begin + column);
        squares = add_products(values, values, squares);
    }
    const float inverse = inverse_rms(octet_sum(squares), args.size, args.epsilon);
    for (uint column = first; column < args.size; column += kBlock) {
        const vec4 values = (load_floats(results, begin + column) * inverse) * load_floats(args.norm, column);
        const vec4 gates = load_floats(vector_at(args.gates, row, 0), begin + column);
        store(args.target, vector_at(args.target, row, 0), begin + column,
              values * (args.by_channel != 0 ? sigmoid(gates) : gates * sigmoid(gates)));
    }
}
