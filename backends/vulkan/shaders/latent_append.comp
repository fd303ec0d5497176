// Appends a row's normalised latent entry, and copies the part of each query that is not absorbed.
// A workgroup takes a row, and a thread four columns of its entry.
#version 460
#include "common.glsl"
#include "cache.glsl"
#include "norm.glsl"

ARGUMENTS(LatentAppendArgs);

void main() {
    const uint row = gl_WorkGroupID.y, size = args.latent.width;
    const Run run = run_of(args.cache.pass, row);
    const Address source = vector_at(args.latent, row, 0);
    vec4 values = load_quad(source, 0, size);
    const uint own = norm_column(0);
    const float inverse = inverse_rms(workgroup_sum(add_squares(values, 0, args.rank, 0)), args.rank, args.epsilon);
    if (own < args.rank) values = (values * inverse) * load_floats(args.norm, own);
    if (own < size) WordPairs(entry_at(args.cache, run, position_of(run, row))).at[own / 4] = to_halves(values);
    const uint direct = size - args.rank;
    for (uint job = 4 * thread_index(); job < args.cache.group * direct; job += 4 * kThreads) {
        const uint head = job / direct, column = job % direct;
        const Address query = args.cache.queries + uint64_t(query_index(args.cache, row, head)) * size * 2;
        WordPairs(query).at[(args.rank + column) / 4] = to_halves(load_floats(vector_at(args.direct, row, head), column));
    }
}
