// Chooses a row's experts, best first: see si_route. It needs kExperts, kSlots and kHasBias.
//
// An expert's place is the count of those that outrank it, so a workgroup of any size gets the same
// list. Only the few experts that fewer than kSlots octets' best outrank can have a place, and only
// they are compared.

shared uint ranks[kExperts], octet_ranks[kOctets];
shared uint finalists[kExperts], finalist_count, chosen[kSlots];

void choose_experts(Address logits, Address bias) {
    const uint thread = thread_index();
    uint own_best = 0;
    [[unroll]] for (uint first = 0; first < kExperts; first += kThreads) {
        const uint expert = first + thread;
        if (expert >= kExperts) continue;
        const float logit = Floats(logits).at[expert];
        const uint rank = ordered(kHasBias ? Floats(bias).at[expert] + sigmoid(logit) : logit);
        ranks[expert] = rank;
        own_best = max(own_best, rank);
    }
    own_best = octet_max(own_best);
    if (thread % kOctet == 0) octet_ranks[thread / kOctet] = own_best;
    if (thread == 0) finalist_count = 0;
    barrier();
    [[dont_unroll]] for (uint expert = thread; expert < kExperts; expert += kThreads) {
        uint above = 0;
        [[unroll]] for (uint i = 0; i < kOctets && i * kOctet < kExperts; ++i) above += uint(octet_ranks[i] > ranks[expert]);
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
}
