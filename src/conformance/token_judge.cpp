#include "conformance/token_judge.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "common/sampling.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

// Some tens of F32 roundings of a score or of a share of the mass.
constexpr float kSlack = 2e-5F;

std::vector<float> steered(std::span<const float> logits, const Steering& steering) {
    std::vector<float> result(logits.begin(), logits.end());
    for (size_t i = 0; i < result.size(); ++i) {
        if (!steering.bias.empty()) result[i] += steering.bias[i];
        if (!steering.mask.empty() && (steering.mask[i / 32] & 1U << i % 32) == 0) {
            result[i] = -INFINITY;
        }
    }
    return result;
}

std::vector<float> penalised(std::span<const float> logits, std::span<const int32_t> history,
                             const si_sampler& sampler) {
    std::vector<bool> is_recent(logits.size());
    std::vector<uint32_t> uses_in_reply(logits.size());
    for (size_t position = 0; position < history.size(); ++position) {
        if (history.size() - position <= sampler.penalty_window)
            is_recent[history[position]] = true;
        if (position >= sampler.reply_start) ++uses_in_reply[history[position]];
    }
    std::vector<float> result(logits.size());
    for (size_t i = 0; i < logits.size(); ++i) {
        result[i] = sampling::penalise(logits[i], is_recent[i], uses_in_reply[i], sampler);
    }
    return result;
}

// The lowest score that stays in the draw. A positive slack widens the draw.
float lowest_score(std::span<const float> descending, const si_sampler& sampler, float slack) {
    const float best = descending.front();
    float floor = descending.back();
    if (sampler.top_k > 0 && sampler.top_k < descending.size())
        floor = descending[sampler.top_k - 1];
    if (sampler.top_p + slack < 1) {
        uint64_t total = 0;
        for (const float score : descending)
            total += score >= floor ? sampling::mass(score, best) : 0;
        const uint64_t target =
            sampling::top_p_target(total, std::max(sampler.top_p + slack, 0.0F));
        uint64_t held = 0;
        for (size_t i = 0; held < target; ++i) {
            floor = descending[i];
            held += sampling::mass(floor, best);
        }
    }
    if (sampler.min_p > 0)
        floor = std::max(floor, std::min(best, best + std::log(sampler.min_p) - slack));
    return floor;
}

}  // namespace

void expect_token(int32_t token, std::span<const float> logits, std::span<const int32_t> history,
                  const si_sampler& sampler, const Steering& steering) {
    const auto position = static_cast<uint32_t>(history.size() - 1);
    const auto reject = [&](const auto&... why) {
        fail(SI_NUMERIC, "position ", position, ": token ", token, why...);
    };
    if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
        if (token != SI_TOKEN_INVALID) reject(" was drawn from logits that are not all finite");
        return;
    }
    std::vector<float> scores = penalised(steered(logits, steering), history, sampler);
    if (std::ranges::max(scores) == -INFINITY) {
        if (token != SI_TOKEN_NONE_ALLOWED) reject(" was drawn though none is allowed");
        return;
    }
    if (token < 0 || token >= std::ssize(logits)) reject(" is outside the vocabulary");
    if (scores[token] == -INFINITY) reject(" is banned");
    if (sampler.temperature == 0) {
        const auto greedy = std::ranges::max_element(scores) - scores.begin();
        if (token != greedy) reject(" instead of ", greedy);
        return;
    }
    for (float& score : scores) score /= sampler.temperature;
    std::vector<float> descending = scores;
    std::ranges::sort(descending, std::greater{});
    if (scores[token] < lowest_score(descending, sampler, kSlack)) reject(" is not in the draw");

    const auto noisy = [&](uint32_t each) {
        return scores[each] + sampling::gumbel_noise(sampler.seed, position, each);
    };
    const float floor = lowest_score(descending, sampler, -kSlack);
    const float winning = noisy(token);
    for (uint32_t rival = 0; rival < scores.size(); ++rival) {
        if (scores[rival] >= floor && noisy(rival) > winning + kSlack) reject(" loses to ", rival);
    }
}

void expect_logprobs(const si_logprobs& actual, std::span<const float> logits, int32_t token,
                     uint32_t top_count) {
    std::vector<int32_t> ranked(logits.size());
    std::iota(ranked.begin(), ranked.end(), 0);
    std::ranges::stable_sort(ranked, std::greater{}, [&](int32_t each) { return logits[each]; });
    const double best = logits[ranked.front()];
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit - best);
    const auto expect_value = [&](float value, int32_t of) {
        const double expected = logits[of] - best - std::log(sum);
        if (!(std::abs(value - expected) <= kSlack * std::max(1.0, -expected / 10))) {
            fail(SI_NUMERIC, "token ", of, " has a log-probability of ", value, ", not ", expected);
        }
    };
    expect_value(actual.sampled, token);
    for (size_t rank = 0; rank < std::min<size_t>(top_count, logits.size()); ++rank) {
        if (actual.top_tokens[rank] != ranked[rank]) {
            fail(SI_NUMERIC, "rank ", rank, " has token ", actual.top_tokens[rank], ", not ",
                 ranked[rank]);
        }
        expect_value(actual.top_values[rank], ranked[rank]);
    }
}

}  // namespace sparkinfer::conformance
