// A row's routes: its largest logits or biased scores, ties to the lower expert, and their weights.
//
// The experts fall into at least as many groups as there are slots, so the least of the groups'
// maxima is a floor for the chosen logits. A block's warps share the few experts above it, and
// count for each how many of the others beat it.
#pragma once

#include "gpu/kernels/maths.cuh"

namespace sparkinfer::gpu {

// By a warp. A group is the keys of four lanes, or of two for more than 8 slots.
SI_DEVICE_FN uint32_t candidate_floor(const uint32_t* keys, uint32_t count, uint32_t slots) {
    const auto greater = [](uint32_t a, uint32_t b) { return a > b ? a : b; };
    uint32_t best = 0;
    SI_NO_UNROLL
    for (uint32_t quad = lane_index(); quad < count / 4; quad += kLanes) {
        const uint4 four = element<uint4>(keys, quad);
        best = greater(best, greater(greater(four.x, four.y), greater(four.z, four.w)));
    }
    best = greater(best, shuffle_xor_bits(best, 1));
    if (slots <= 8) best = greater(best, shuffle_xor_bits(best, 2));
    return ~warp_max_unsigned(~best);
}

// By a warp, before the wait.
SI_DEVICE_FN void prefetch_bias(const Routing& routing) {
    if (routing.bias != nullptr && block_index().x == 0) {
        prefetch_to_l2(routing.bias, round_up(routing.logits.width, 4) * sizeof(float));
    }
}

// Each thread has all its loads in flight at once.
template <uint32_t kThreads>
SI_DEVICE_FN void store_biased_keys(const Routing& routing, uint32_t row, uint32_t* keys) {
    constexpr uint32_t kRounds = divide_up(kMaxExperts, kThreads);
    const uint32_t experts = routing.logits.width;
    float logits[kRounds], biases[kRounds];
    SI_UNROLL
    for (uint32_t i = 0; i < kRounds; ++i) {
        const uint32_t expert = lesser(i * kThreads + thread_index(), experts - 1);
        logits[i] = load_result(routing.logits.at<float>(row) + expert);
        biases[i] = routing.bias[expert];
    }
    SI_UNROLL
    for (uint32_t i = 0; i < kRounds; ++i) {
        const uint32_t expert = i * kThreads + thread_index();
        if (kRounds * kThreads > kMaxExperts && expert >= kMaxExperts) break;
        keys[expert] = expert < experts ? ordered_key(sigmoid(logits[i]) + biases[i]) : 0;
    }
}

// Fills the experts of shared.routes, and synchronises the block of kThreads. Here and below,
// kSoftmax leaves out the code for a bias, for factors and for sigmoid scores.
template <uint32_t kThreads, bool kSoftmax = false>
SI_DEVICE_FN void choose_experts(const Routing& routing, uint32_t row, RoutingShared& shared) {
    const uint32_t lane = lane_index(), experts = routing.logits.width,
                   slots = routing.routes.width, padded = round_up(experts, 4 * kLanes);
    if (thread_index() == 0) shared.candidate_count = 0;
    if (!kSoftmax && routing.bias != nullptr) {
        store_biased_keys<kThreads>(routing, row, shared.keys);
    } else {
        SI_NO_UNROLL
        for (uint32_t expert = thread_index(); expert < padded; expert += kThreads) {
            shared.keys[expert] =
                expert < experts ? ordered_key(load_result(routing.logits.at<float>(row) + expert))
                                 : 0;
        }
    }
    sync_block();

    if (warp_index() * kLanes < experts) {
        const uint32_t floor = candidate_floor(shared.keys, padded, slots);
        SI_NO_UNROLL
        for (uint32_t expert = thread_index(); expert < experts; expert += kThreads) {
            if (shared.keys[expert] >= floor) {
                shared.candidates[atomic_add(&shared.candidate_count, 1)] =
                    static_cast<uint16_t>(expert);
            }
        }
    }
    sync_block();

    const uint32_t count = shared.candidate_count;
    const auto standing = [&](uint32_t candidate) {
        const uint32_t expert = shared.candidates[candidate];
        return uint64_t{shared.keys[expert]} << 32 | ~expert;
    };
    const uint64_t rival = lane < count ? standing(lane) : 0;
    SI_NO_UNROLL
    for (uint32_t candidate = warp_index(); candidate < count; candidate += kThreads / kLanes) {
        const uint64_t mine = standing(candidate);
        uint32_t ahead = rival > mine ? 1 : 0;
        SI_NO_UNROLL
        for (uint32_t other = lane + kLanes; other < count; other += kLanes) {
            ahead += standing(other) > mine ? 1 : 0;
        }
        const uint32_t rank = warp_add_unsigned(ahead);
        if (rank < slots && lane == 0) shared.routes[rank].expert = ~static_cast<uint32_t>(mine);
    }
    sync_block();
}

// By one warp, after choose_experts.
template <bool kSoftmax = false>
SI_DEVICE_FN void weigh_routes(const Routing& routing, uint32_t row, RoutingShared& shared) {
    const uint32_t lane = lane_index(), slots = routing.routes.width;
    if (!kSoftmax && routing.scoring == SI_SCORING_SIGMOID) {
        const float* logits = routing.logits.at<float>(row);
        const float score =
            lane < slots ? sigmoid(load_result(logits + shared.routes[lane].expert)) : 0;
        const float sum = routing.normalise != 0 ? fmaxf(lanes_sum(score), 0x1p-14F) : 1;
        if (lane < slots) shared.routes[lane].weight = routing.scale * score * fast_reciprocal(sum);
        return;
    }
    const float top = key_value(shared.keys[shared.routes[0].expert]);
    const auto mass = [&](uint32_t expert) {
        return fast_exp(key_value(shared.keys[expert]) - top);
    };
    const float weight = lane < slots ? mass(shared.routes[lane].expert) : 0;
    float sum = routing.normalise != 0 ? weight : 0;
    SI_NO_UNROLL
    for (uint32_t expert = lane; routing.normalise == 0 && expert < routing.logits.width;
         expert += kLanes) {
        sum += mass(expert);
    }
    sum = lanes_sum(sum);
    if (lane >= slots) return;
    Route& route = shared.routes[lane];
    route.weight = routing.scale * weight * fast_reciprocal(sum);
    if (!kSoftmax && routing.factors != nullptr) route.weight *= routing.factors[route.expert];
}

SI_DEVICE_FN Route load_route(const Route* route) {
    const uint2 words = load_result(reinterpret_cast<const uint2*>(route));
    return {words.x, bits_float(words.y)};
}

}  // namespace sparkinfer::gpu
