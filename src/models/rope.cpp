#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "formats/diagnose.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr Name kBase = {"rope.freq_base", "rope_parameters.rope_theta"};
constexpr Name kSize = {"rope.dimension_count", ""};
constexpr Name kShare = {"rope.partial_rotary_factor", "rope_parameters.partial_rotary_factor"};
constexpr Name kFactor = {"rope.scaling.factor", "rope_parameters.factor"};
constexpr Name kOriginalContext = {"rope.scaling.original_context_length",
                                   "rope_parameters.original_max_position_embeddings"};
constexpr Name kStatedScale = {"rope.scaling.yarn_attn_factor", "rope_parameters.attention_factor"};
constexpr Name kShortFactors = {"rope_factors_short.weight", "rope_parameters.short_factor"};
constexpr Name kLongFactors = {"rope_factors_long.weight", "rope_parameters.long_factor"};
constexpr double kFullCircle = 2 * std::numbers::pi;

uint32_t rotated_size(const ModelSettings& settings, Name name, uint32_t head_size,
                      double default_share) {
    const double share = settings.positive(kShare, default_share);
    const uint32_t size =
        settings.count(name, static_cast<uint32_t>(head_size * std::min(share, 1.0)));
    if (share > 1 || size == 0 || size > head_size || size % 2 != 0) {
        fail(SI_BAD_MODEL, "RoPE must rotate an even number of a head's ", head_size,
             " values; see ", settings.spell({name.gguf, kShare.hugging_face}));
    }
    return size;
}

double scaling_factor(const ModelSettings& settings, bool is_implied) {
    if (settings.container() == Container::kHuggingFace) {
        if (settings.has(kFactor) || !is_implied) return settings.positive(kFactor);
        return static_cast<double>(settings.count(kContextLength)) / original_context(settings);
    }
    // Older files have another key, and 0 means no scaling.
    const Name key = settings.has(kFactor) ? kFactor : Name{"rope.scale_linear", ""};
    return settings.is_zero(key) ? 1 : settings.positive(key, 1);
}

// Pairs that rotate often within the original context keep their speed, and slow ones are divided
// by the factor. YaRN blends by the pair's index.
void apply_yarn(const ModelSettings& settings, double base, double factor,
                std::vector<double>& speeds) {
    if (base <= 1) fail(SI_BAD_MODEL, "YaRN needs ", settings.spell(kBase), " to be above 1");
    const auto pairs = static_cast<double>(speeds.size());
    const auto pair_with_rotations = [&](Name rotations, double fallback) {
        return pairs *
               std::log(original_context(settings) /
                        (kFullCircle * settings.positive(rotations, fallback))) /
               std::log(base);
    };
    double low =
        pair_with_rotations({"rope.scaling.yarn_beta_fast", "rope_parameters.beta_fast"}, 32);
    double high =
        pair_with_rotations({"rope.scaling.yarn_beta_slow", "rope_parameters.beta_slow"}, 1);
    if (settings.flag({"rope.scaling.yarn_truncate", "rope_parameters.truncate"}, true)) {
        low = std::floor(low);
        high = std::ceil(high);
    }
    low = std::max(low, 0.0);
    const double span = std::max(std::min(high, 2 * pairs - 1) - low, 0.001);
    for (size_t i = 0; i < speeds.size(); ++i) {
        speeds[i] *=
            std::lerp(1, 1 / factor, std::clamp((static_cast<double>(i) - low) / span, 0.0, 1.0));
    }
}

// A stated scale is final. Otherwise YaRN's formula gives it, times `multiplier`.
double yarn_scale(const ModelSettings& settings, double factor, double multiplier) {
    constexpr Name kGrowth = {"", "rope_parameters.mscale"};
    constexpr Name kDivisorGrowth = {"", "rope_parameters.mscale_all_dim"};
    const auto grown = [factor](double rate) {
        return 1 + 0.1 * rate * std::log(std::max(factor, 1.0));
    };
    const auto is_set = [&](Name name) { return settings.has(name) && !settings.is_zero(name); };
    const double scale =
        is_set(kGrowth) && is_set(kDivisorGrowth)
            ? grown(settings.positive(kGrowth)) / grown(settings.positive(kDivisorGrowth))
            : grown(1);
    const double stated = settings.positive(kStatedScale, scale * multiplier);
    // Conversion puts a folder's `attn_factor` under the same key, though Transformers ignores it.
    // DeepSeek's Qwen3 has the formula's reciprocal there, which is no final scale.
    const bool is_stray =
        settings.has({kStatedScale.gguf, ""}) && std::abs(stated * scale - 1) < 1e-6;
    return is_stray ? scale * multiplier : stated;
}

// Llama 3's rule is like YaRN's, but blends by a pair's rotations within the original context.
void apply_llama3(const ModelSettings& settings, double factor, std::vector<double>& speeds) {
    constexpr Name kLow = {"", "rope_parameters.low_freq_factor"};
    constexpr Name kHigh = {"", "rope_parameters.high_freq_factor"};
    const double low = settings.positive(kLow);
    const double high = settings.positive(kHigh);
    if (high <= low) {
        fail(SI_BAD_MODEL, "setting ", settings.spell(kHigh), " must exceed ",
             settings.spell(kLow));
    }
    for (double& speed : speeds) {
        const double rotations = original_context(settings) * speed / kFullCircle;
        speed *= std::lerp(1 / factor, 1, std::clamp((rotations - low) / (high - low), 0.0, 1.0));
    }
}

// GGUF has these divisors as a tensor, and a folder as a setting.
std::vector<float> longrope_factors(const ModelSettings& settings, WeightBuilder& weights,
                                    Name name, size_t pairs) {
    if (settings.container() == Container::kGguf) {
        return weights.read_values(std::string(name.gguf), {pairs, 1, 1, 1});
    }
    const std::vector<double>& factors = settings.numbers(name);
    if (factors.size() != pairs) {
        fail(SI_BAD_MODEL, "setting ", settings.spell(name), " has ", factors.size(),
             " entries, but RoPE rotates ", pairs, " pairs");
    }
    return {factors.begin(), factors.end()};
}

// LongRoPE has divisors for texts within the original context, and others for longer ones. Changing
// over in the middle of a text would spoil the KV cache, so the context length chooses.
void apply_longrope(const ModelSettings& settings, WeightBuilder& weights, uint32_t asked_context,
                    std::vector<double>& speeds) {
    const std::vector<float> for_short =
        longrope_factors(settings, weights, kShortFactors, speeds.size());
    const std::vector<float> for_long =
        longrope_factors(settings, weights, kLongFactors, speeds.size());
    const uint32_t context = asked_context != 0 ? asked_context : settings.count(kContextLength);
    const std::vector<float>& divisors =
        context > original_context(settings) ? for_long : for_short;
    for (size_t i = 0; i < speeds.size(); ++i) speeds[i] /= divisors[i];
}

// GGUF stores the result of this.
double longrope_scale(const ModelSettings& settings) {
    const double factor = std::max(scaling_factor(settings, true), 1.0);
    const double original = settings.count(kOriginalContext, settings.count(kContextLength), 2);
    return settings.positive(kStatedScale, std::sqrt(1 + std::log(factor) / std::log(original)));
}

// A folder whose layers differ has a section of RoPE settings for each kind.
ModelSettings settings_for(const ModelSettings& settings, bool sliding) {
    const std::string section =
        sliding ? "rope_parameters.sliding_attention" : "rope_parameters.full_attention";
    if (settings.container() == Container::kGguf || !(sliding || settings.has({"", section})))
        return settings;
    ModelSettings own = settings.redirected("rope_parameters.", section + ".");
    if (!own.has(kBase)) fail(SI_BAD_MODEL, "setting ", own.spell(kBase), " is missing");
    if (!sliding && settings.has(kFactor) &&
        settings.positive(kFactor) != own.positive(kFactor, 1)) {
        fail(SI_UNSUPPORTED, "the RoPE scaling of the whole model differs from ",
             own.spell(kFactor), "; state it there alone");
    }
    return own;
}

}  // namespace

uint32_t original_context(const ModelSettings& settings) {
    return settings.count(kOriginalContext, settings.count(kContextLength));
}

Rope describe_no_rope(WeightBuilder& weights, uint32_t head_size) {
    if (head_size % 2 != 0) fail(SI_UNSUPPORTED, "a head's size of ", head_size, " is not even");
    return {weights.computed_vector("no_rope_frequencies", std::vector<float>(head_size / 2)),
            head_size, head_size, 1};
}

Rope describe_rope(const ModelSettings& all_settings, WeightBuilder& weights, uint32_t head_size,
                   double default_share, bool sliding, uint32_t asked_context) {
    const ModelSettings settings = settings_for(all_settings, sliding);
    const auto own = [&](Name usual, Name of_sliding) {
        return sliding && settings.has(of_sliding) ? of_sliding : usual;
    };
    const bool is_gguf = settings.container() == Container::kGguf;
    // In GGUF, the scaling keys and the divisors are the full layers'.
    const bool unscaled = sliding && is_gguf;
    const std::string_view type =
        unscaled ? "none" : settings.text(kRopeType, is_gguf ? "linear" : "default");
    const uint32_t turning = rotated_size(settings, own(kSize, {"rope.dimension_count_swa", ""}),
                                          head_size, default_share);
    // Proportional RoPE pairs up the whole head, but leaves its slower pairs at rest.
    const bool is_proportional = type == "proportional" && !is_gguf;
    const uint32_t size = is_proportional ? head_size / 2 * 2 : turning;
    const double base = settings.positive(own(kBase, {"rope.freq_base_swa", ""}), 10000);
    std::vector<double> speeds(size / 2);
    for (size_t i = 0; i < turning / 2; ++i)
        speeds[i] = std::pow(base, -2 * static_cast<double>(i) / size);
    if (const std::string name = "rope_freqs.weight"; is_gguf && !unscaled && weights.has(name)) {
        const std::vector<float> divisors = weights.read_values(name, {speeds.size(), 1, 1, 1});
        for (size_t i = 0; i < speeds.size(); ++i) speeds[i] /= divisors[i];
    }

    double scale = unscaled ? 1 : settings.positive({"rope.scaling.attn_factor", ""}, 1);
    if (is_gguf ? weights.has(std::string(kLongFactors.gguf))
                : type == "longrope" || type == "su") {
        apply_longrope(settings, weights, asked_context, speeds);
        if (!is_gguf) scale = longrope_scale(settings);
    } else if (is_proportional) {
        for (double& speed : speeds) speed /= settings.positive(kFactor, 1);
    } else if (type == "linear") {
        for (double& speed : speeds) speed /= scaling_factor(settings, false);
    } else if (type == "yarn") {
        const double factor = scaling_factor(settings, true);
        apply_yarn(settings, base, factor, speeds);
        scale = yarn_scale(settings, factor, scale);
    } else if (type == "llama3" && !is_gguf) {
        apply_llama3(settings, scaling_factor(settings, false), speeds);
    } else if (type != "none" && type != "default") {
        fail(SI_UNSUPPORTED, "the RoPE scaling ", quote_name(type), " in ",
             settings.spell(kRopeType), " is not supported");
    }

    std::vector<float> frequencies(speeds.begin(), speeds.end());
    if (!std::ranges::all_of(frequencies, [](float value) { return std::isfinite(value); })) {
        fail(SI_BAD_MODEL,
             "the RoPE settings or 'rope_freqs.weight' give a frequency that is not finite");
    }
    return {weights.computed_vector(sliding ? "sliding_rope_frequencies" : "rope_frequencies",
                                    std::move(frequencies)),
            head_size, size, static_cast<float>(scale)};
}

}  // namespace sparkinfer
