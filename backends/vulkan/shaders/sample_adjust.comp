// Applies bias, mask and penalties, and finds the best of each group of tokens.
// A workgroup of 64 takes a group, four tokens to a thread; the grid is (group, output).
#version 460
#include "common.glsl"
#include "sampling.glsl"

ARGUMENTS(SampleArgs);

shared uint recent_uses[kTokenGroup], reply_uses[kTokenGroup];

float penalise(float logit, uint index, Output sampled) {
    const float factor = sampled.repetition_penalty;
    if (recent_uses[index] != 0) logit = logit > 0 ? divide_exactly(logit, factor) : logit * factor;
    const uint count = reply_uses[index];
    if (count == 0) return logit;
    return logit - fma(float(count), sampled.frequency_penalty, sampled.presence_penalty);
}

void main() {
    const Output sampled = PassAt(args.pass).pass.outputs[gl_WorkGroupID.y];
    const uint thread = thread_index(), first = gl_WorkGroupID.x * kTokenGroup;
    for (uint i = thread; i < kTokenGroup; i += kThreads) recent_uses[i] = reply_uses[i] = 0;
    barrier();
    for (uint age = thread; age < max(sampled.recent_tokens, sampled.reply_tokens); age += kThreads) {
        const uint index = Words(sampled.tokens).at[1 + sampled.position - age] - first;
        if (index < kTokenGroup && age < sampled.recent_tokens) atomicAdd(recent_uses[index], 1);
        if (index < kTokenGroup && age < sampled.reply_tokens) atomicAdd(reply_uses[index], 1);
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
                adjusted[i] = max(penalise(raw + bias, token - first, sampled), kBanned);
            }
            best = better(best, uvec2(is_finite(raw) && is_finite(adjusted[i]) ? ordered(adjusted[i]) : kDamaged, token));
        }
    }
    FloatQuads(args.adjusted).at[group * (kTokenGroup / 4) + thread] = adjusted;
    best = workgroup_best(best);
    if (thread == 0) WordPairs(args.candidates).at[group] = best;
}
