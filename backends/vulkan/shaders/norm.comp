// y = (x / rms(x)) * weight, or x if there is no weight. The grid is (columns, row).
//
// Each workgroup adds up the whole row's squares, and then stores its own columns.
#version 460
#include "common.glsl"
#include "vectors.glsl"

layout(constant_id = 2) const uint kQuads = 1;     // of the row, for each thread
layout(constant_id = 3) const uint kOwnQuads = 1;  // that a thread stores: one, or all
layout(constant_id = 4) const uint kTargetKind = kFloats;
layout(constant_id = 5) const uint kPackedKind = kQ8;
ARGUMENTS(NormArgs);

uint column_of(uint quad) {
    return 4 * (quad * kThreads + thread_index());
}

void main() {
    const uint row = gl_WorkGroupID.y, width = args.source.width;
    const Address source = vector_at(args.source, args.pass != kNull ? PassAt(args.pass).pass.outputs[row].row : row, 0);
    const bool normalises = args.weight != kNull;
    vec4 values[kOwnQuads], weights[kOwnQuads];
    [[unroll]] for (uint i = 0; i < kOwnQuads; ++i) {
        const uint column = min(column_of(gl_WorkGroupID.x + i), width - 4);
        values[i] = load_floats(source, column);
        weights[i] = load_floats(normalises ? args.weight : source, column);
    }
    float squares = 0;
    [[unroll]] for (uint i = 0; i < kQuads; ++i) {
        const vec4 four = kOwnQuads == kQuads ? values[i % kOwnQuads]
                                              : load_floats(source, min(column_of(i), width - 4));
        squares = column_of(i) < width ? add_products(four, four, squares) : squares;
    }
    const float inverse = inverse_rms(workgroup_sum(squares), width, args.epsilon);
    const Vectors target = of_kind(args.target, kTargetKind);
    const Vectors packed = of_kind(args.packed, kPackedKind);
    [[unroll]] for (uint i = 0; i < kOwnQuads; ++i) {
        const uint column = column_of(gl_WorkGroupID.x + i), place = args.first_column + column;
        if (column >= width) continue;
        const vec4 result = normalises ? (values[i] * inverse) * weights[i] : values[i];
        if (target.at != kNull) store(target, vector_at(target, row, 0), place, result);
        if (packed.at != kNull) store(packed, vector_at(packed, row, 0), place, result);
    }
}
