// Gives an output of a chain its logits over the whole vocabulary: see si_chain. With a link, it
// also finds each workgroup's best draw. A thread takes a token; the grid is (tokens, output).
#version 460
#include "common.glsl"
#include "sampling.glsl"

ARGUMENTS(ChainArgs);

const float kAbsent = -1e30;  // as SI_ABSENT_LOGIT

void main() {
    const uint index = args.first_output + gl_WorkGroupID.y, token = gl_WorkGroupID.x * kThreads + thread_index();
    const Output own = PassAt(args.pass).pass.outputs[index];
    uint source = index;
    while (source < min(index + args.lead, args.outputs - 1) && PassAt(args.pass).pass.outputs[source + 1].tokens == own.tokens) {
        ++source;
    }
    uvec2 candidate = kNoCandidate;
    if (token < args.target.width) {
        const int place = args.places != kNull ? int(Floats(args.places).at[token]) : int(token);
        float logit = place < 0 ? kAbsent : Floats(args.logits.at).at[source * args.logits.width + place];
        if (place >= 0 && args.shifts != kNull) logit += Floats(args.shifts).at[args.shifts_by_place != 0 ? place : token];
        Floats(args.target.at).at[index * args.target.width + token] = logit;
        const float score = own.temperature == 0 ? logit : logit / own.temperature + gumbel_noise(own, token);
        candidate = uvec2(ordered(score), token);
    }
    if (args.shifts == kNull) return;
    candidate = workgroup_best(candidate);
    if (thread_index() == 0) WordPairs(args.candidates).at[gl_WorkGroupID.x] = candidate;
}
