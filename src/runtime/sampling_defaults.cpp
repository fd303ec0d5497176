#include "runtime/sampling_defaults.h"

#include <cmath>

#include "formats/gguf.h"
#include "formats/hfq.h"
#include "formats/json_file.h"
#include "formats/json_tree.h"
#include "models/model.h"
#include "platform/error.h"
#include "runtime/sampler.h"
#include "runtime/settings.h"

namespace sparkinfer {
namespace {

using nlohmann::json;

// Publishers write -1 for a count without a limit.
uint32_t count_from(double value, uint32_t unlimited) {
    return value >= 0 && value < kLongestContext ? static_cast<uint32_t>(value) : unlimited;
}

SamplingDefaults from_gguf(const GgufMetadata& metadata) {
    const auto value = [&](const char* name, double otherwise) {
        const std::string key = concat("general.sampling.", name);
        // The file has floats, which would be shown as 0.949999988.
        return metadata.has(key) ? std::round(metadata.number(key) * 1e6) / 1e6 : otherwise;
    };
    SamplingDefaults defaults;
    defaults.temperature = value("temp", defaults.temperature);
    defaults.top_k = count_from(value("top_k", defaults.top_k), 0);
    defaults.top_p = value("top_p", defaults.top_p);
    defaults.min_p = value("min_p", defaults.min_p);
    defaults.repetition_penalty = value("penalty_repeat", defaults.repetition_penalty);
    defaults.penalty_window =
        count_from(value("penalty_last_n", defaults.penalty_window), kLongestContext);
    return defaults;
}

SamplingDefaults from_generation_config(const json& config) {
    const auto value = [&](const char* name, double otherwise) {
        const auto found = config.find(name);
        if (found == config.end() || found->is_null()) return otherwise;
        if (found->is_boolean()) return found->get<bool>() ? 1.0 : 0.0;
        if (!found->is_number())
            fail(SI_BAD_MODEL, "in generation_config.json, ", name, " is not a number");
        return found->get<double>();
    };
    SamplingDefaults defaults;
    defaults.temperature =
        value("do_sample", 1) != 0 ? value("temperature", defaults.temperature) : 0;
    defaults.top_k = count_from(value("top_k", defaults.top_k), 0);
    defaults.top_p = value("top_p", defaults.top_p);
    defaults.min_p = value("min_p", defaults.min_p);
    defaults.repetition_penalty = value("repetition_penalty", defaults.repetition_penalty);
    defaults.presence_penalty = value("presence_penalty", defaults.presence_penalty);
    defaults.frequency_penalty = value("frequency_penalty", defaults.frequency_penalty);
    // This file's penalty is meant as transformers applies it, to every token so far.
    if (defaults.repetition_penalty != 1) defaults.penalty_window = kLongestContext;
    return defaults;
}

SamplingDefaults read_unchecked(const ModelSource& source) {
    if (source.metadata() != nullptr) return from_gguf(*source.metadata());
    if (source.hfq() != nullptr) {
        const json& metadata = *source.hfq()->metadata;
        const auto config = metadata.find("generation_config");
        return config != metadata.end() ? from_generation_config(*config) : SamplingDefaults{};
    }
    const std::string path = join_path(source.path(), "generation_config.json");
    return is_file(path) ? from_generation_config(*read_json_object(path)) : SamplingDefaults{};
}

}  // namespace

SamplingDefaults read_sampling_defaults(const ModelSource& source) {
    const SamplingDefaults defaults = read_unchecked(source);
    try {
        checked_sampler(sampler_of(defaults));
    } catch (const Error& failure) {
        fail(SI_BAD_MODEL,
             source.metadata() != nullptr ? "in general.sampling" : "in generation_config.json",
             ", the default ", failure.what());
    }
    return defaults;
}

si_sampler sampler_of(const SamplingDefaults& defaults) {
    return {.seed = 0,
            .temperature = static_cast<float>(defaults.temperature),
            .top_p = static_cast<float>(defaults.top_p),
            .min_p = static_cast<float>(defaults.min_p),
            .repetition_penalty = static_cast<float>(defaults.repetition_penalty),
            .presence_penalty = static_cast<float>(defaults.presence_penalty),
            .frequency_penalty = static_cast<float>(defaults.frequency_penalty),
            .top_k = defaults.top_k,
            .penalty_window = defaults.penalty_window,
            .reply_start = 0};
}

}  // namespace sparkinfer
