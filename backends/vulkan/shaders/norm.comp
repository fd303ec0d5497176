// y = (x / rms(x)) * weight, or x if there is no weight. A workgroup takes a row.
#version 460
#include "common.glsl"
#include "vectors.glsl"

ARGUMENTS(NormArgs);

void main() {
    const uint row = gl_WorkGroupID.y, width = args.source.width;
    const Address source = vector_at(args.source, args.pass != kNull ? PassAt(args.pass).pass.outputs[row].row : row, 0);
    float squares = 0;
    for (uint column = 4 * thread_index(); column < width; column += 4 * kThreads) {
        const vec4 values = load_floats(source, column);
        squares = add_products(values, values, squares);
    }
    const float inverse = inverse_rms(workgroup_sum(squares), width, args.epsilon);
    for (uint column = 4 * thread_index(); column < width; column += 4 * kThreads) {
        vec4 values = load_floats(source, column);
        if (args.weight != kNull) values = (values * inverse) * load_floats(args.weight, column);
        if (args.target.at != kNull) store(args.target, vector_at(args.target, row, 0), args.first_column + column, values);
        if (args.packed.at != kNull) store(args.packed, vector_at(args.packed, row, 0), column, values);
    }
}
