// The sum of si_expert_down, from its stored products. The grid is (columns, row).
#version 460
#include "common.glsl"
#include "vectors.glsl"

ARGUMENTS(CombineArgs);

void main() {
    const uint column = 4 * (gl_WorkGroupID.x * kThreads + thread_index()), row = gl_WorkGroupID.y;
    if (column >= args.target.width) return;
    vec4 sum = vec4(0);
    for (uint slot = 0; slot < args.slots; ++slot) {
        const float weight = Routes(args.routes).at[row * args.slots + slot].weight;
        sum = fma(vec4(weight), load_floats(vector_at(args.routed, row, slot), column), sum);
    }
    const uint index = row * args.target.width + column;
    if (args.shared_part != kNull) {
        const float gate = args.shared_gate != kNull ? sigmoid(Floats(args.shared_gate).at[row]) : 1;
        sum = fma(vec4(gate), load_floats(args.shared_part, index), sum);
    }
    if (args.residual != kNull) sum += load_floats(args.residual, index);
    FloatQuads(args.target.at).at[index / 4] = sum;
}
