// Appends a row's normalised latent entry, and copies the part of each query that is not absorbed.
// A workgroup takes a row.
#version 460
#include "common.glsl"
#include "cache.glsl"

ARGUMENTS(LatentAppendArgs);

void main() {
    const uint row = gl_WorkGroupID.y, size = args.latent.width;
    const Run run = run_of(args.cache.pass, row);
    const Address source = vector_at(args.latent, row, 0);
    float squares = 0;
    for (uint column = 4 * thread_index(); column < args.rank; column += 4 * kThreads) {
        const vec4 values = load_floats(source, column);
        squares = add_products(values, values, squares);
    }
    const float inverse = inverse_rms(workgroup_sum(squares), args.rank, args.epsilon);
    const Address entry = entry_at(args.cache, run, position_of(run, row));
    for (uint column = 4 * thread_index(); column < size; column += 4 * kThreads) {
        vec4 values = load_floats(source, column);
        if (column < args.rank) values = (values * inverse) * load_floats(args.norm, column);
        WordPairs(entry).at[column / 4] = to_halves(values);
    }
    const uint direct = size - args.rank;
    for (uint job = 4 * thread_index(); job < args.cache.group * direct; job += 4 * kThreads) {
        const uint head = job / direct, column = job % direct;
        const Address query = args.cache.queries + uint64_t(query_index(args.cache, row, head)) * size * 2;
        WordPairs(query).at[(args.rank + column) / 4] = to_halves(load_floats(vector_at(args.direct, row, head), column));
    }
}
