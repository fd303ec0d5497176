// The log-probabilities of an output's token and of its likeliest ones, as si_logprobs.
//
// A workgroup takes an output. Each thread keeps the best of every kThreads-th token, and when one
// of those is ranked, all look through that thread's tokens for the next.
#version 460
#include "common.glsl"
#include "maths.glsl"

layout(constant_id = 2) const uint kMostRanked = 20;
ARGUMENTS(LogprobsArgs);

float logit(uint token) {
    return Floats(args.logits).at[gl_WorkGroupID.y * args.vocabulary + token];
}

void main() {
    const int sampled = Ints(PassAt(args.pass).pass.sampled).at[gl_WorkGroupID.y];
    if (sampled < 0) return;
    const uint thread = thread_index();
    uvec2 own = kNoCandidate;
    for (uint token = thread; token < args.vocabulary; token += kThreads) own = better(own, uvec2(ordered(logit(token)), token));
    const float best = from_ordered(workgroup_best(own).x);
    float sum = 0;
    for (uint token = thread; token < args.vocabulary; token += kThreads) sum += exp(logit(token) - best);
    const float log_sum = log(workgroup_sum(sum));

    const Address result = args.results + gl_WorkGroupID.y * (1 + 2 * kMostRanked) * 4;
    if (thread == 0) Floats(result).at[0] = logit(uint(sampled)) - best - log_sum;
    const uint ranked = min(args.top_count, args.vocabulary);
    for (uint rank = 0; rank < ranked; ++rank) {
        const uvec2 winner = workgroup_best(own);
        if (thread == 0) {
            Words(result).at[1 + rank] = winner.y;
            Floats(result).at[1 + kMostRanked + rank] = from_ordered(winner.x) - best - log_sum;
        }
        uvec2 next = kNoCandidate;
        for (uint token = winner.y % kThreads + thread * kThreads; token < args.vocabulary; token += kThreads * kThreads) {
            const uvec2 candidate = uvec2(ordered(logit(token)), token);
            if (better(candidate, winner) != candidate) next = better(next, candidate);
        }
        next = workgroup_best(next);
        if (thread == winner.y % kThreads) own = next;
    }
    if (thread >= ranked && thread < kMostRanked) {
        Words(result).at[1 + thread] = 0;
        Words(result).at[1 + kMostRanked + thread] = 0;
    }
}
