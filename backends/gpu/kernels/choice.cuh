// The best of scored tokens: the highest score, ties to the lower token.
#pragma once

#include "gpu/kernels/wave.cuh"

namespace sparkinfer::gpu {

constexpr int32_t kNoToken = 0x7fffffff;

// SI_TOKEN_INVALID comes with an infinite score, so it beats every token.
SI_DEVICE_FN bool beats(Choice a, Choice b) {
    return a.score > b.score || (a.score == b.score && a.token < b.token);
}

SI_DEVICE_FN Choice better(Choice a, Choice b) {
    return beats(b, a) ? b : a;
}

SI_DEVICE_FN Choice load_choice(const Choice* choice) {
    const uint2 words = load_result(reinterpret_cast<const uint2*>(choice));
    return {bits_float(words.x), static_cast<int32_t>(words.y)};
}

SI_DEVICE_FN Choice warp_best(Choice choice) {
    SI_UNROLL
    for (uint32_t mask = kLanes / 2; mask > 0; mask /= 2) {
        choice = better(choice, {shuffle_xor(choice.score, mask),
                                 static_cast<int32_t>(shuffle_xor_bits(choice.token, mask))});
    }
    return choice;
}

}  // namespace sparkinfer::gpu
