// The sampler's arithmetic, as common/sampling.h has it.
#include "maths.glsl"

const float kBanned = kLowest;
const uint kDamaged = 0xffffffffu;  // outranks every ordered logit

uint64_t scramble(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ul;
    x = (x ^ x >> 27) * 0x94d049bb133111ebul;
    return x ^ x >> 31;
}

float gumbel_noise(Output sampled, uint token) {
    const uint64_t counter = uint64_t(sampled.position) << 32 | token;
    const uint64_t bits = scramble(scramble(sampled.seed) + (counter + 1) * 0x9e3779b97f4a7c15ul);
    const float whole = float(uint(bits >> 40)) * 65536 + float(uint(bits >> 24) & 0xffffu);
    const float u = min((whole + 0.5) * 9.094947017729282e-13, uintBitsToFloat(0x3f7fffffu));
    return -log(-log_one_plus(-u));
}

uvec2 best_of(Address candidates, uint count) {
    uvec2 best = kNoCandidate;
    for (uint i = thread_index(); i < count; i += kThreads) best = better(best, WordPairs(candidates).at[i]);
    return workgroup_best(best);
}
