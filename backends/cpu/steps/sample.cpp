// The sampler of common/sampling.h, without sorting the vocabulary.
//
// Logits are read in blocks, whose maxima give the greedy token and a floor under the top k. The
// blocks that reach the floor yield candidates; top-k and top-p are then found by selection, and
// noise is worked out only for the candidates that it could make win.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <numeric>
#include <ranges>
#include <utility>
#include <vector>

#include "common/sampling.h"
#include "cpu/scalar_maths.h"
#include "cpu/steps/step.h"

namespace sparkinfer::cpu {
namespace {

constexpr uint32_t kBlock = 256;
constexpr size_t kBands = 512;
constexpr size_t kCandidatesPerTask = 4096;
// Masses round to nothing 17.4 below the best score, so top-p need look no further.
constexpr float kReach = 18;
// Stands for the logit of a banned token, since the kernels take an infinity for damage.
constexpr float kBanned = std::numeric_limits<float>::lowest();

struct Candidate {
    float score;
    uint32_t token, mass;
};
using Candidates = std::span<Candidate>;

bool scores_higher(const Candidate& left, const Candidate& right) {
    return left.score > right.score;
}

uint64_t total_mass(Candidates candidates) {
    return std::accumulate(candidates.begin(), candidates.end(), uint64_t{0},
                           [](uint64_t sum, const Candidate& each) { return sum + each.mass; });
}

Candidates keep_from(Candidates candidates, float floor) {
    const auto end = std::remove_if(candidates.begin(), candidates.end(),
                                    [floor](const Candidate& each) { return each.score < floor; });
    return {candidates.begin(), end};
}

// Puts the `count` highest scores first, and returns the lowest of them.
float select(Candidates candidates, size_t count) {
    std::nth_element(candidates.data(), &candidates[count - 1],
                     candidates.data() + candidates.size(), scores_higher);
    return candidates[count - 1].score;
}

// The largest score whose candidates at or above it hold `target`.
float floor_holding(Candidates candidates, uint64_t target) {
    while (candidates.size() > 1) {
        const size_t half = candidates.size() / 2;
        select(candidates, half);
        const uint64_t upper = total_mass(candidates.first(half));
        if (upper >= target) {
            candidates = candidates.first(half);
        } else {
            target -= upper;
            candidates = candidates.subspan(half);
        }
    }
    return candidates[0].score;
}

// A histogram of the mass finds the band of scores that the floor lies in.
float top_p_floor(ThreadPool& pool, Candidates candidates, float best, float top_p) {
    const auto tasks = static_cast<uint32_t>(divide_up(candidates.size(), kCandidatesPerTask));
    pool.run(tasks, [&](uint32_t task, uint32_t) {
        const Candidates rest = candidates.subspan(task * kCandidatesPerTask);
        for (Candidate& each : rest.first(std::min(rest.size(), kCandidatesPerTask))) {
            each.mass = sampling::mass(each.score, best);
        }
    });
    std::array<uint64_t, kBands> bands{};
    const auto band_of = [&](const Candidate& each) {
        constexpr float kLast = kBands - 1;
        return static_cast<uint32_t>(std::min((best - each.score) * (kLast / kReach), kLast));
    };
    for (const Candidate& each : candidates) bands[band_of(each)] += each.mass;
    uint64_t target =
        sampling::top_p_target(std::accumulate(bands.begin(), bands.end(), uint64_t{0}), top_p);
    uint32_t band = 0;
    for (; bands[band] < target; ++band) target -= bands[band];
    const auto end = std::partition(candidates.begin(), candidates.end(),
                                    [&](const Candidate& each) { return band_of(each) == band; });
    return floor_holding({candidates.begin(), end}, target);
}

// More than sampling::gumbel_noise, without its logarithms: that is at most -ln(u), and the leading
// zeros of its random bits give u to within a factor of two.
float noise_ceiling(uint64_t seed, uint32_t position, uint32_t token) {
    const uint64_t bits = sampling::noise_bits(seed, position, token);
    return static_cast<float>(std::countl_zero(bits) + 2) * std::numbers::ln2_v<float>;
}

int32_t draw(Candidates candidates, float floor, uint64_t seed, uint32_t position) {
    Candidate winner{-std::numeric_limits<float>::infinity(), 0, 0};
    for (const Candidate& each : candidates) {
        if (each.score + noise_ceiling(seed, position, each.token) < winner.score) continue;
        if (each.score < floor) continue;
        const float score = each.score + sampling::gumbel_noise(seed, position, each.token);
        if (score > winner.score || (score == winner.score && each.token < winner.token)) {
            winner = {score, each.token, 0};
        }
    }
    return static_cast<int32_t>(winner.token);
}

void add_bias(std::span<const float> bias, float* logits) {
    for (size_t i = 0; i < bias.size(); ++i) logits[i] = std::max(logits[i] + bias[i], kBanned);
}

void apply_mask(const uint32_t* mask, std::span<float> logits) {
    for (size_t first = 0; first < logits.size(); first += 32) {
        const uint32_t word = mask[first / 32];
        if (word == ~0U) continue;
        for (size_t bit = 0; bit < std::min<size_t>(32, logits.size() - first); ++bit) {
            if ((word >> bit & 1) == 0) logits[first + bit] = kBanned;
        }
    }
}

// The logits are finite.
si_logprobs rank(std::span<const float> logits, int32_t sampled, size_t top_count) {
    const float best = std::ranges::max(logits);
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit - best);
    const auto log_sum = static_cast<float>(std::log(sum));
    si_logprobs result{logits[sampled] - best - log_sum, {}, {}};

    const auto tokens = std::views::iota(0, static_cast<int32_t>(logits.size()));
    const std::span top(result.top_tokens, std::min(top_count, logits.size()));
    std::ranges::partial_sort_copy(tokens, top, [&](int32_t left, int32_t right) {
        return logits[left] > logits[right] || (logits[left] == logits[right] && left < right);
    });
    for (size_t i = 0; i < top.size(); ++i) result.top_values[i] = logits[top[i]] - best - log_sum;
    return result;
}

struct Uses {
    uint32_t in_reply : 31, is_recent : 1;
};

class SampleStep : public Step {
public:
    explicit SampleStep(const Site& site)
        : Step(site),
          op_(site.op.sample),
          vocabulary_(site.plan.values[op_.logits].width),
          blocks_(divide_up(vocabulary_, kBlock)),
          adjusted_(shared.reserve<float>(vocabulary_)),
          maxima_(shared.reserve<float>(blocks_)),
          ranked_maxima_(shared.reserve<float>(blocks_)),
          candidates_(shared.reserve<Candidate>(vocabulary_)),
          uses_(shared.reserve<Uses>(vocabulary_)) {}

    void run(const Pass& pass) override {
        const si_frame& frame = pass.frame;
        for (size_t i = 0; i < pass.row_count; ++i) {
            if (frame.only_draw != SI_NONE && std::cmp_not_equal(frame.only_draw, i)) continue;
            const float* logits = pass.value(op_.logits).floats(i);
            const si_draw& wanted = pass.draws[i];
            const int32_t token = sample(pass, adjust(pass, logits, wanted), wanted);
            pointer_to<int32_t>(frame.sampled)[i] = last_sampled(wanted.tokens) = token;
            if (frame.logprobs != 0 && token >= 0) {
                pointer_to<si_logprobs>(frame.logprobs)[i] =
                    rank({logits, vocabulary_}, token, frame.top_count);
            }
        }
    }

private:
    // Applies bias, mask and penalties. Logits that are not all finite are left for sample to see.
    const float* adjust(const Pass& pass, const float* logits, const si_draw& wanted) {
        const si_sampler& sampler = wanted.sampler;
        const uint32_t recent = sampling::recent_tokens(sampler, wanted.position),
                       reply = sampling::reply_tokens(sampler, wanted.position);
        if ((recent == 0 && reply == 0 && wanted.bias == 0 && wanted.mask == 0) ||
            std::isnan(pass.kernels.largest(logits, vocabulary_))) {
            return logits;
        }
        float* adjusted = adjusted_.in(pass.shared_scratch);
        std::copy_n(logits, vocabulary_, adjusted);
        if (wanted.bias != 0) add_bias({pointer_to<float>(wanted.bias), vocabulary_}, adjusted);
        if (wanted.mask != 0)
            apply_mask(pointer_to<uint32_t>(wanted.mask), {adjusted, vocabulary_});

        // Each token is penalised where it comes first, once for both kinds of penalty.
        const std::span<const int32_t> history(tokens_by_position(wanted.tokens),
                                               wanted.position + 1);
        const auto seen = history.last(std::max(recent, reply));
        Uses* uses = uses_.in(pass.shared_scratch);
        const auto each_token = [&](std::span<const int32_t> tokens, const auto& visit) {
            for (const int32_t token : tokens) {
                if (static_cast<uint32_t>(token) < vocabulary_) visit(uses[token], adjusted[token]);
            }
        };
        each_token(seen, [](Uses& of_token, float&) { of_token = {}; });
        each_token(history.last(recent), [](Uses& of_token, float&) { of_token.is_recent = true; });
        each_token(history.last(reply), [](Uses& of_token, float&) { ++of_token.in_reply; });
        each_token(seen, [&](Uses& of_token, float& logit) {
            if (logit != kBanned)
                logit = sampling::penalise(logit, of_token.is_recent, of_token.in_reply, sampler);
            of_token = {};
        });
        return adjusted;
    }

    [[nodiscard]] int32_t sample(const Pass& pass, const float* logits,
                                 const si_draw& wanted) const {
        const si_sampler& sampler = wanted.sampler;
        float* maxima = maxima_.in(pass.shared_scratch);
        for (uint32_t block = 0, first = 0; block < blocks_; ++block, first += kBlock) {
            maxima[block] =
                pass.kernels.largest(logits + first, std::min(kBlock, vocabulary_ - first));
        }
        const float largest = pass.kernels.largest(maxima, blocks_);
        if (std::isnan(largest)) return SI_TOKEN_INVALID;
        if (largest == kBanned) return SI_TOKEN_NONE_ALLOWED;
        const float best = largest / sampler.temperature;
        // A temperature so small that scores overflow is as good as zero.
        if (sampler.temperature == 0 || !std::isfinite(best)) {
            const float* block =
                logits + (std::find(maxima, maxima + blocks_, largest) - maxima) * kBlock;
            return static_cast<int32_t>(std::find(block, logits + vocabulary_, largest) - logits);
        }

        float floor = std::min(std::nextafter(kBanned / sampler.temperature, 0.0F), best);
        if (sampler.min_p > 0) floor = std::clamp(best + std::log(sampler.min_p), floor, best);
        // Top-p counts the mass that min-p drops.
        const bool nucleus = sampler.top_p < 1;
        Candidates candidates = collect(pass, logits, nucleus ? best - kReach : floor, sampler);
        if (sampler.top_k > 0 && sampler.top_k < candidates.size()) {
            candidates = keep_from(candidates, select(candidates, sampler.top_k));
        }
        if (nucleus) {
            floor = std::max(
                floor, top_p_floor(pass.pool, candidates, best, std::max(sampler.top_p, 0.0F)));
        }
        return draw(candidates, floor, sampler.seed, wanted.position);
    }

    [[nodiscard]] Candidates collect(const Pass& pass, const float* logits, float floor,
                                     const si_sampler& sampler) const {
        const float* maxima = maxima_.in(pass.shared_scratch);
        if (sampler.top_k > 0 && sampler.top_k <= blocks_) {
            float* ranked = ranked_maxima_.in(pass.shared_scratch);
            std::copy_n(maxima, blocks_, ranked);
            std::nth_element(ranked, ranked + sampler.top_k - 1, ranked + blocks_, std::greater{});
            floor = std::max(floor, ranked[sampler.top_k - 1] / sampler.temperature);
        }
        Candidate* candidates = candidates_.in(pass.shared_scratch);
        size_t count = 0;
        for (uint32_t block = 0; block < blocks_; ++block) {
            if (maxima[block] / sampler.temperature < floor) continue;
            const uint32_t end = std::min((block + 1) * kBlock, vocabulary_);
            for (uint32_t token = block * kBlock; token < end; ++token) {
                candidates[count] = {logits[token] / sampler.temperature, token, 0};
                count += static_cast<size_t>(candidates[count].score >= floor);
            }
        }
        return {candidates, count};
    }

    const si_sample& op_;
    uint32_t vocabulary_, blocks_;
    Region<float> adjusted_, maxima_, ranked_maxima_;
    Region<Candidate> candidates_;
    Region<Uses> uses_;
};

}  // namespace

std::unique_ptr<Step> compile_sample(const Site& site) {
    return std::make_unique<SampleStep>(site);
}

}  // namespace sparkinfer::cpu
