// target = source, times the sigmoid of any gates. The grid is (columns, row, slot).
#version 460
#include "common.glsl"
#include "vectors.glsl"

ARGUMENTS(QuantiseArgs);

void main() {
    const uint column = 4 * (gl_WorkGroupID.x * kThreads + thread_index());
    const uint row = gl_WorkGroupID.y, slot = gl_WorkGroupID.z;
    if (column >= args.source.width) return;
    vec4 values = load_floats(vector_at(args.source, row, slot), column);
    if (args.gates != kNull) values *= sigmoid(load_floats(args.gates, row * args.source.width + column));
    store(args.target, vector_at(args.target, row, slot), column, values);
}
