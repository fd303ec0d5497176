// Gives their scales to the F16 vectors that an op has stored: see scaled_halves.glsl.
//
// An octet takes a short vector, and a workgroup a long one. The grid is (vectors, slot).
#version 460
#include "common.glsl"
#include "scaled_halves.glsl"

layout(constant_id = 2) const bool kByOctet = false;
ARGUMENTS(ScaleHalvesArgs);

const uint kTeam = kByOctet ? kOctet : kThreads;

uint team_max(uint value) {
    return kByOctet ? octet_max(value) : workgroup_max(value);
}

vec4 stored_values(Address vector, uint quad) {
    return restored(WordPairs(vector).at[quad], WordPairs(spares_of(args.vectors, vector)).at[quad]);
}

void main() {
    const uint row = gl_WorkGroupID.x * (kThreads / kTeam) + thread_index() / kTeam;
    if (row >= args.rows) return;
    const Address vector = vector_at(args.vectors, row, gl_WorkGroupID.y);
    const uint member = thread_index() % kTeam, quads = args.vectors.width / 4;
    uint largest = 0;
    for (uint first = member; first < quads / 2; first += 8 * kTeam) {
        [[unroll]] for (uint i = 0; i < 8; ++i) {
            const uvec4 words = WordQuads(vector).at[min(first + i * kTeam, quads / 2 - 1)];
            largest = max(largest, largest_of(max(words << 1, words << 17)));
        }
    }
    int shift = 0;
    if (!is_ordinary(int(team_max(largest) >> 27) - 15)) {
        largest = 0;
        for (uint i = member; i < quads; i += kTeam) largest = max(largest, largest_magnitude(stored_values(vector, i)));
        shift = half_shift(team_max(largest));
        for (uint i = member; i < quads; i += kTeam) {
            WordPairs(vector).at[i] = to_halves(stored_values(vector, i) * power_of_two(shift));
        }
    }
    if (member == 0) Floats(scale_of(args.vectors, vector)).at[0] = power_of_two(-shift);
}
