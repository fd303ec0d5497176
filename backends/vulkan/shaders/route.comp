// Chooses a row's experts and their weights: see si_route.
//
// A workgroup takes a row. An expert's place is the count of those that outrank it. Only the few
// experts that fewer than kSlots octets' best outrank can have one, so only they are compared.
#version 460
#include "common.glsl"
#include "maths.glsl"

layout(constant_id = 2) const uint kExperts = 256;
layout(constant_id = 3) const uint kSlots = 8;
layout(constant_id = 4) const bool kBySigmoid = false;
layout(constant_id = 5) const bool kNormalises = true;
layout(constant_id = 6) const bool kHasBias = false;

ARGUMENTS(RouteArgs);

shared float logits[kExperts];
shared uint ranks[kExperts], octet_ranks[kOctets];
shared uint finalists[kExperts], finalist_count, chosen[kSlots];

float score_of(uint expert) {
    return kBySigmoid ? sigmoid(logits[expert]) : exp(logits[expert] - logits[chosen[0]]);
}

void main() {
    const uint thread = thread_index(), row = gl_WorkGroupID.y;
    uint own_best = 0;
    [[unroll]] for (uint first = 0; first < kExperts; first += kThreads) {
        const uint expert = first + thread;
        if (expert >= kExperts) continue;
        const float logit = Floats(args.logits).at[row * kExperts + expert];
        const uint rank = ordered(kHasBias ? Floats(args.bias).at[expert] + sigmoid(logit) : logit);
        logits[expert] = logit;
        ranks[expert] = rank;
        own_best = max(own_best, rank);
    }
    own_best = octet_max(own_best);
    if (thread % kOctet == 0) octet_ranks[thread / kOctet] = own_best;
    if (thread == 0) finalist_count = 0;
    barrier();
    [[dont_unroll]] for (uint expert = thread; expert < kExperts; expert += kThreads) {
        uint above = 0;
        [[unroll]] for (uint i = 0; i < kOctets; ++i) above += uint(octet_ranks[i] > ranks[expert]);
        if (above < kSlots) finalists[atomicAdd(finalist_count, 1)] = expert;
    }
    barrier();
    // An octet takes a finalist, and its lanes share the others. Spare octets repeat the last.
    [[dont_unroll]] for (uint first = 0; first < finalist_count; first += kOctets) {
        const uint index = first + thread / kOctet;
        const uint expert = finalists[min(index, finalist_count - 1)], own = ranks[expert];
        float above = 0;
        [[dont_unroll]] for (uint i = thread % kOctet; i < finalist_count; i += kOctet) {
            const uint other = finalists[i];
            above += float(ranks[other] > own || (ranks[other] == own && other < expert));
        }
        const uint place = uint(octet_sum(above));
        if (place < kSlots && index < finalist_count && thread % kOctet == 0) chosen[place] = expert;
    }
    barrier();

    float total = 0;
    if (kNormalises) {
        [[dont_unroll]] for (uint slot = thread % kOctet; slot < kSlots; slot += kOctet) {
            total += score_of(chosen[slot]);
        }
        total = octet_sum(total);
    } else if (!kBySigmoid) {
        for (uint expert = thread; expert < kExperts; expert += kThreads) total += score_of(expert);
        total = workgroup_sum(total);
    }
    if (thread >= kSlots) return;
    if (kBySigmoid) total = kNormalises ? max(total, 1.0 / 16384) : 1;
    const uint expert = chosen[thread];
    Routes(args.routes).at[row * kSlots + thread] = Route(expert, args.scale * score_of(expert) / total);
}
