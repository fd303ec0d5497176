// Chooses a row's experts and their weights: see si_route.
//
// A workgroup takes a row. An expert's place is the count of those that outrank it. Only the few
// experts that fewer than `slots` octets' best outrank can have one, so only they are compared.
#version 460
#include "common.glsl"
#include "maths.glsl"

ARGUMENTS(RouteArgs);

shared float logits[kMostExperts], scores[kMostSlots];
shared uint ranks[kMostExperts], octet_ranks[kThreads / kOctet];
shared uint finalists[kMostExperts], finalist_count, chosen[kMostSlots];

void main() {
    const uint thread = thread_index();
    uint own_best = 0;
    for (uint expert = thread; expert < args.experts; expert += kThreads) {
        const float logit = Floats(args.logits).at[gl_WorkGroupID.y * args.experts + expert];
        const uint rank = ordered(args.bias != kNull ? Floats(args.bias).at[expert] + sigmoid(logit) : logit);
        logits[expert] = logit;
        ranks[expert] = rank;
        own_best = max(own_best, rank);
    }
    own_best = octet_max(own_best);
    if (thread % kOctet == 0) octet_ranks[thread / kOctet] = own_best;
    if (thread == 0) finalist_count = 0;
    barrier();
    for (uint expert = thread; expert < args.experts; expert += kThreads) {
        uint above = 0;
        [[unroll]] for (uint i = 0; i < kThreads / kOctet; ++i) above += uint(octet_ranks[i] > ranks[expert]);
        if (above < args.slots) finalists[atomicAdd(finalist_count, 1)] = expert;
    }
    barrier();
    // An octet takes a finalist, and its lanes share the others.
    for (uint index = thread / kOctet; index < finalist_count; index += kThreads / kOctet) {
        const uint expert = finalists[index], own = ranks[expert];
        float above = 0;
        for (uint i = thread % kOctet; i < finalist_count; i += kOctet) {
            const uint other = finalists[i];
            above += float(ranks[other] > own || (ranks[other] == own && other < expert));
        }
        const uint place = uint(octet_sum(above));
        if (place < args.slots && thread % kOctet == 0) chosen[place] = expert;
    }
    barrier();

    const float best = logits[chosen[0]];
    if (thread < kMostSlots) {
        const float logit = logits[chosen[min(thread, args.slots - 1)]];
        scores[thread] = thread >= args.slots ? 0 : args.by_sigmoid != 0 ? sigmoid(logit) : exp(logit - best);
    }
    float total = 0;
    if (args.by_sigmoid == 0 && args.normalises == 0) {
        for (uint expert = thread; expert < args.experts; expert += kThreads) total += exp(logits[expert] - best);
        total = workgroup_sum(total);
    }
    barrier();
    if (thread >= args.slots) return;
    if (args.normalises != 0) {
        [[unroll]] for (uint slot = 0; slot < kMostSlots; ++slot) total += scores[slot];
    }
    if (args.by_sigmoid != 0) total = args.normalises != 0 ? max(total, 1.0 / 16384) : 1;
    Routes(args.routes).at[gl_WorkGroupID.y * args.slots + thread] = Route(chosen[thread], args.scale * scores[thread] / total);
}
