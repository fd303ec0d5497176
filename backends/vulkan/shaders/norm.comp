// y = (x / rms(x)) * weight, or x if there is no weight. A workgroup holds a row in registers.
#version 460
#include "common.glsl"
#include "vectors.glsl"

layout(constant_id = 2) const uint kQuads = 1;  // of a thread
ARGUMENTS(NormArgs);

void main() {
    const uint row = gl_WorkGroupID.y, width = args.source.width;
    const Address source = vector_at(args.source, args.pass != kNull ? PassAt(args.pass).pass.outputs[row].row : row, 0);
    const bool normalises = args.weight != kNull;
    vec4 values[kQuads], weights[kQuads];
    float squares = 0;
    [[unroll]] for (uint i = 0; i < kQuads; ++i) {
        const uint column = 4 * (i * kThreads + thread_index());
        values[i] = load_floats(source, min(column, width - 4));
        weights[i] = load_floats(normalises ? args.weight : source, min(column, width - 4));
        squares = column < width ? add_products(values[i], values[i], squares) : squares;
    }
    const float inverse = inverse_rms(workgroup_sum(squares), width, args.epsilon);
    [[unroll]] for (uint i = 0; i < kQuads; ++i) {
        const uint column = 4 * (i * kThreads + thread_index());
        if (column >= width) continue;
        const vec4 result = normalises ? (values[i] * inverse) * weights[i] : values[i];
        [[dont_unroll]] for (uint copy = 0; copy < 2; ++copy) {
            const Vectors target = copy == 0 ? args.target : args.packed;
            if (target.at != kNull) store(target, vector_at(target, row, 0), args.first_column + column, result);
        }
    }
}
