// target = rms(source * silu(gates)) * weight, for each group by itself. The grid is (group, row).
#version 460
#include "common.glsl"
#include "vectors.glsl"

layout(constant_id = 2) const uint kSize = 256;
layout(constant_id = 3) const bool kIsGated = false;
layout(constant_id = 4) const bool kHasWeight = false;
layout(constant_id = 5) const uint kTargetKind = kFloats;
ARGUMENTS(GroupNormArgs);

const uint kQuads = (kSize / 4 + kThreads - 1) / kThreads;

uint own_column(uint index) {
    return 4 * (index * kThreads + thread_index());
}

void main() {
    const uint group = gl_WorkGroupID.x, row = gl_WorkGroupID.y;
    vec4 values[kQuads];
    float squares = 0;
    [[unroll]] for (uint i = 0; i < kQuads; ++i) {
        const uint column = group * kSize + min(own_column(i), kSize - 4);
        values[i] = load_floats(vector_at(args.source, row, 0), column);
        if (kIsGated) {
            const vec4 gates = load_floats(vector_at(args.gates, row, 0), column);
            values[i] *= gates * sigmoid(gates);
        }
        if (own_column(i) < kSize) squares = add_products(values[i], values[i], squares);
    }
    const float inverse = inverse_rms(workgroup_sum(squares), kSize, args.epsilon);
    [[unroll]] for (uint i = 0; i < kQuads; ++i) {
        const uint column = min(own_column(i), kSize - 4);
        const vec4 weights = kHasWeight ? load_floats(args.weight, group * args.weight_stride + column) : vec4(1);
        store_if(own_column(i) < kSize, of_kind(args.target, kTargetKind), vector_at(args.target, row, 0),
                 group * kSize + column, (values[i] * inverse) * weights);
    }
}
