// Applies bias, mask and penalties, and finds the best of each group of tokens.
// A workgroup of 64 takes a group, four tokens to a thread; the grid is (group, output).
#version 460
#include "common.glsl"
#include "sampling.glsl"

ARGUMENTS(SampleArgs);

shared uint occurrences[kTokenGroup];

float penalise(float logit, uint count, Output sampled) {
    logit = logit > 0 ? divide_exactly(logit, sampled.repetition_penalty) : logit * sampled.repetition_penalty;
    return logit - fma(float(count), sampled.frequency_penalty, sampled.presence_penalty);
}

void main() {
    const Output sampled = PassAt(args.pass).pass.outputs[gl_WorkGroupID.y];
    const uint thread = thread_index(), first = gl_WorkGroupID.x * kTokenGroup;
    const bool penalises = sampled.repetition_penalty != 1 || sampled.presence_penalty != 0 || sampled.frequency_penalty != 0;
    const uint window = penalises ? min(sampled.penalty_window, sampled.position + 1) : 0;
    for (uint i = thread; i < kTokenGroup; i += kThreads) occurrences[i] = 0;
    barrier();
    for (uint age = thread; age < window; age += kThreads) {
        const uint index = Words(sampled.tokens).at[1 + sampled.position - age] - first;
        if (index < kTokenGroup) atomicAdd(occurrences[index], 1);
    }
    barrier();

    const uint group = gl_WorkGroupID.y * divide_up(args.vocabulary, kTokenGroup) + gl_WorkGroupID.x;
    const uint mask = sampled.mask != kNull ? Words(sampled.mask).at[(first + 4 * thread) / 32] : ~0u;
    uvec2 best = kNoCandidate;
    vec4 adjusted = vec4(kBanned);
    [[unroll]] for (uint i = 0; i < 4; ++i) {
        const uint token = first + 4 * thread + i;
        if (token < args.vocabulary) {
            const float raw = Floats(args.logits).at[gl_WorkGroupID.y * args.vocabulary + token];
            const float bias = sampled.bias != kNull ? Floats(sampled.bias).at[token] : 0;
            if (is_finite(bias) && (mask >> token % 32 & 1u) != 0) {
                const uint count = occurrences[token - first];
                adjusted[i] = max(count != 0 ? penalise(raw + bias, count, sampled) : raw + bias, kBanned);
            }
            best = better(best, uvec2(is_finite(raw) && is_finite(adjusted[i]) ? ordered(adjusted[i]) : kDamaged, token));
        }
    }
    FloatQuads(args.adjusted).at[group * (kTokenGroup / 4) + thread] = adjusted;
    best = workgroup_best(best);
    if (thread == 0) WordPairs(args.candidates).at[group] = best;
}
