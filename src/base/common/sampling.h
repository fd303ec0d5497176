// The sampler's arithmetic, shared by host and device code.
//
// Each logit gets its bias. Tokens that the bias or the mask bans drop out, and the rest are
// penalised. At temperature 0 the largest wins, ties to the lower token. Otherwise
// score = logit / temperature, and a token stays in the draw while its score is at least
//   the top_k-th largest score (if top_k > 0);
//   the largest score s whose tokens at or above s hold top_p_target of the mass that top-k left;
//   the best score + ln(min_p) (if min_p > 0).
// The largest score + gumbel_noise wins, ties to the lower token. The noise depends on seed,
// position and token alone, so a row draws the same token in any pass.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/host_device.h"
#include "device.h"

namespace sparkinfer::sampling {

// Masses are integers so that their sums do not depend on order.
constexpr float kMassOfBest = 1 << 24;

// How many of the latest tokens the repetition penalty looks at, for the row at `position`.
SI_HOST_DEVICE uint32_t recent_tokens(const si_sampler& sampler, uint32_t position) {
    if (sampler.repetition_penalty == 1) return 0;
    return sampler.penalty_window <= position ? sampler.penalty_window : position + 1;
}

// The same for the presence and frequency penalties.
SI_HOST_DEVICE uint32_t reply_tokens(const si_sampler& sampler, uint32_t position) {
    const bool counts = sampler.presence_penalty != 0 || sampler.frequency_penalty != 0;
    return counts && sampler.reply_start <= position ? position + 1 - sampler.reply_start : 0;
}

SI_HOST_DEVICE float penalise(float logit, bool is_recent, uint32_t uses_in_reply,
                              const si_sampler& sampler) {
    if (is_recent) {
        logit = logit > 0 ? logit / sampler.repetition_penalty : logit * sampler.repetition_penalty;
    }
    if (uses_in_reply == 0) return logit;
    return logit - fmaf(static_cast<float>(uses_in_reply), sampler.frequency_penalty,
                        sampler.presence_penalty);
}

SI_HOST_DEVICE uint32_t mass(float score, float best_score) {
    return static_cast<uint32_t>(rintf(expf(score - best_score) * kMassOfBest));
}

SI_HOST_DEVICE uint64_t top_p_target(uint64_t total_mass, float top_p) {
    const auto target = static_cast<uint64_t>(ceil(static_cast<double>(total_mass) * top_p));
    return target > 0 ? target : 1;
}

// The SplitMix64 finaliser.
SI_HOST_DEVICE uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
    return x ^ (x >> 31);
}

SI_HOST_DEVICE uint64_t unscramble(uint64_t x) {
    x = (x ^ (x >> 31) ^ (x >> 62)) * 0x319642b2d24d8ec3ULL;
    x = (x ^ (x >> 27) ^ (x >> 54)) * 0x96de1b173f119089ULL;
    return x ^ (x >> 30) ^ (x >> 60);
}

constexpr uint64_t kCounterStep = 0x9e3779b97f4a7c15ULL;

// The seed whose noise at position 0 is this one's at `position`, and so on.
SI_HOST_DEVICE uint64_t seed_from_position(uint64_t seed, uint32_t position) {
    return unscramble(scramble(seed) + (static_cast<uint64_t>(position) << 32) * kCounterStep);
}

// `position` is that of the row whose logits are sampled.
SI_HOST_DEVICE uint64_t noise_bits(uint64_t seed, uint32_t position, uint32_t token) {
    const uint64_t counter = (static_cast<uint64_t>(position) << 32) | token;
    return scramble(scramble(seed) + (counter + 1) * kCounterStep);
}

SI_HOST_DEVICE float gumbel_noise(uint64_t seed, uint32_t position, uint32_t token) {
    const uint64_t bits = noise_bits(seed, position, token);
    // Winners come from small u, where floats are dense; u stays inside (0, 1).
    const float u = fminf((static_cast<float>(bits >> 24) + 0.5F) * 0x1p-40F, 1 - 0x1p-24F);
    return -logf(-log1pf(-u));
}

// The largest of these wins when the sampler has no filters or penalties.
SI_HOST_DEVICE float unfiltered_score(float logit, const si_sampler& sampler, uint32_t position,
                                      uint32_t token) {
    if (sampler.temperature == 0) return logit;
    return logit / sampler.temperature + gumbel_noise(sampler.seed, position, token);
}

}  // namespace sparkinfer::sampling
