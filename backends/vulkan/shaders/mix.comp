// The softmax mix of candidates: see si_mix. A workgroup takes a row.
#version 460
#include "common.glsl"
#include "vectors.glsl"

ARGUMENTS(MixArgs);

shared float scores[16];

vec4 candidate(uint index, uint column) {
    return load_floats(args.candidates[index], gl_WorkGroupID.y * args.target.width + column);
}

void main() {
    const uint width = args.target.width;
    float best = kLowest;
    for (uint index = 0; index < args.count; ++index) {
        float product = 0, squares = 0;
        for (uint column = 4 * thread_index(); column < width; column += 4 * kThreads) {
            const vec4 values = candidate(index, column);
            product = add_products(values, load_floats(args.scores, column), product);
            squares = add_products(values, values, squares);
        }
        product = workgroup_sum(product);
        const float score = product * inverse_rms(workgroup_sum(squares), width, args.epsilon);
        if (thread_index() == 0) scores[index] = score;
        best = max(best, score);
    }
    barrier();
    for (uint column = 4 * thread_index(); column < width; column += 4 * kThreads) {
        vec4 sum = vec4(0);
        float total = 0;
        for (uint index = 0; index < args.count; ++index) {
            const float share = exp(scores[index] - best);
            sum = fma(vec4(share), candidate(index, column), sum);
            total += share;
        }
        FloatQuads(vector_at(args.target, gl_WorkGroupID.y, 0)).at[column / 4] = sum / total;
    }
}
