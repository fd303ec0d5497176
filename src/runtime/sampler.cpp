#include "runtime/sampler.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <random>
#include <string>

#include "platform/error.h"

namespace sparkinfer {
namespace {

// Beyond these a finite logit could become an infinite score.
constexpr float kSmallestDivisor = 1e-6F;
constexpr float kLargestSetting = 1e6F;

std::string shortest_text(float value) {
    std::array<char, 32> text{};
    return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

void require_range(const char* name, float value, float low, float high) {
    if (value >= low && value <= high) return;
    fail(SI_INVALID_ARGUMENT, name, " is ", shortest_text(value), ", but must be from ",
         shortest_text(low), " to ", shortest_text(high));
}

}  // namespace

si_sampler checked_sampler(si_sampler sampler) {
    require_range("temperature", sampler.temperature, 0, kLargestSetting);
    require_range("top_p", sampler.top_p, 0, 1);
    require_range("min_p", sampler.min_p, 0, 1);
    require_range("repetition_penalty", sampler.repetition_penalty, kSmallestDivisor,
                  kLargestSetting);
    require_range("presence_penalty", sampler.presence_penalty, -kLargestSetting, kLargestSetting);
    require_range("frequency_penalty", sampler.frequency_penalty, -kLargestSetting,
                  kLargestSetting);
    if (sampler.temperature < kSmallestDivisor) sampler.temperature = 0;
    if (sampler.seed == kRandomSeed) {
        std::random_device entropy;
        sampler.seed = std::uniform_int_distribution<uint64_t>()(entropy);
    }
    return sampler;
}

std::vector<float> checked_bias(std::span<const int32_t> tokens, std::span<const float> values,
                                uint32_t vocabulary_size) {
    if (tokens.empty()) return {};
    std::vector<float> bias(vocabulary_size);
    std::vector<bool> is_listed(vocabulary_size);
    for (size_t i = 0; i < tokens.size(); ++i) {
        const int32_t token = tokens[i];
        if (token < 0 || static_cast<uint32_t>(token) >= vocabulary_size) {
            fail(SI_INVALID_ARGUMENT, "bias_tokens[", i, "] is ", token,
                 ", but the vocabulary has ", vocabulary_size, " tokens");
        }
        if (is_listed[token]) fail(SI_INVALID_ARGUMENT, "bias_tokens lists ", token, " twice");
        if (values[i] != -INFINITY && !(std::abs(values[i]) <= kLargestSetting)) {
            fail(SI_INVALID_ARGUMENT, "bias_values[", i, "] is ", shortest_text(values[i]),
                 ", but must be minus infinity or from ", shortest_text(-kLargestSetting), " to ",
                 shortest_text(kLargestSetting));
        }
        is_listed[token] = true;
        bias[token] = values[i];
    }
    if (std::ranges::all_of(bias, [](float value) { return value == -INFINITY; })) {
        fail(SI_INVALID_ARGUMENT, "the logit bias bans every token");
    }
    return bias;
}

}  // namespace sparkinfer
