#include "api/boundary.h"
#include "api/inputs.h"
#include "runtime/sampler.h"

namespace sparkinfer::api {
namespace {

// More than these would exhaust the system.
constexpr uint32_t kMostThreads = 1024;
constexpr uint32_t kMostChats = 4096;

// enum_argument casts, so the last of each must agree with the header.
static_assert(static_cast<int>(BackendKind::kVulkan) == SPARKINFER_BACKEND_VULKAN);
static_assert(static_cast<int>(DraftKind::kModel) == SPARKINFER_DRAFT_MODEL);
static_assert(static_cast<int>(SplitKind::kMpi) == SPARKINFER_SPLIT_MPI);
static_assert(static_cast<int>(FileAccess::kMap) == SPARKINFER_FILE_ACCESS_MAP);
static_assert(static_cast<int>(LogLevel::kError) == SPARKINFER_LOG_ERROR);
static_assert(kRandomSeed == SPARKINFER_RANDOM_SEED);

constexpr sparkinfer_config default_config() {
    sparkinfer_config config{};
    config.file_access = SPARKINFER_FILE_ACCESS_COPY;
    config.draft_path_length = SPARKINFER_NUL_TERMINATED;
    config.module_directory_length = SPARKINFER_NUL_TERMINATED;
    config.cache_directory_length = SPARKINFER_NUL_TERMINATED;
    return config;
}

constexpr auto kUnset = static_cast<float>(SPARKINFER_UNSET);
static_assert(static_cast<uint64_t>(kUnset) == SPARKINFER_UNSET);

constexpr sparkinfer_sampling kDefaultSampling = {.size = sizeof(sparkinfer_sampling),
                                                  .temperature = kUnset,
                                                  .top_k = SPARKINFER_UNSET,
                                                  .top_p = kUnset,
                                                  .min_p = kUnset,
                                                  .repetition_penalty = kUnset,
                                                  .presence_penalty = kUnset,
                                                  .frequency_penalty = kUnset,
                                                  .seed = SPARKINFER_RANDOM_SEED,
                                                  .penalty_window = SPARKINFER_UNSET,
                                                  .bias_tokens = nullptr,
                                                  .bias_values = nullptr,
                                                  .bias_count = 0};

template <class Given, class Setting>
void take_if_set(Given given, Setting& setting) {
    if (given != static_cast<Given>(SPARKINFER_UNSET)) setting = static_cast<Setting>(given);
}

sparkinfer_sampling sampling_or_default(const sparkinfer_sampling* given) {
    return given != nullptr ? read_struct(given, kDefaultSampling, "sampling") : kDefaultSampling;
}

uint32_t at_most(uint32_t value, uint32_t limit, const char* name) {
    if (value > limit) fail(SI_INVALID_ARGUMENT, name, " is ", value, ", but the limit is ", limit);
    return value;
}

void read_placement(const sparkinfer_config& config, Settings& settings) {
    const std::span<const uint32_t> devices = array_argument(
        config.devices, at_most(config.device_count, kMostDevices, "the number of devices"),
        "config.devices");
    settings.devices.assign(devices.begin(), devices.end());
    settings.split = enum_argument(config.split, SplitKind::kMpi, "split");
    settings.offload = enum_argument(config.offload, SPARKINFER_OFFLOAD_NONE, "offload") ==
                       SPARKINFER_OFFLOAD_AUTO;
    settings.chats = std::max(at_most(config.chats, kMostChats, "the number of chats"), 1U);
    if (config.rank_timeout_ms != 0) settings.rank_timeout_ms = config.rank_timeout_ms;
}

std::optional<si_type> read_quantize(int32_t quantize) {
    constexpr std::optional<si_type> kChoices[] = {{}, SI_TYPE_Q8_0, SI_TYPE_Q4_K, SI_TYPE_MQ4V2};
    return kChoices[enum_argument(quantize, SPARKINFER_QUANTIZE_MQ4V2, "type to quantize to")];
}

void read_draft(const sparkinfer_config& config, Settings& settings) {
    settings.draft = enum_argument(config.draft, DraftKind::kModel, "drafter");
    settings.draft_width = at_most(config.draft_width, SI_RUN_ROWS, "the draft width");
    if (settings.draft == DraftKind::kNone && settings.draft_width > 1) {
        fail(SI_INVALID_ARGUMENT, "a draft width of ", settings.draft_width, " needs a drafter");
    }
    if (settings.draft == DraftKind::kModel) {
        settings.draft_path =
            path_argument(config.draft_path, config.draft_path_length, "config.draft_path");
    } else if (config.draft_path != nullptr) {
        fail(SI_INVALID_ARGUMENT, "config.draft_path is set, but the drafter is not a model");
    }
}

}  // namespace

Settings read_config(const sparkinfer_config* given) {
    Settings settings;
    if (given == nullptr) return settings;
    const sparkinfer_config config = read_struct(given, default_config(), "config");

    settings.backend = enum_argument(config.backend, BackendKind::kVulkan, "backend");
    read_placement(config, settings);
    settings.kernels = enum_argument(config.kernels, SI_KERNELS_AVX_VNNI, "kernel set");
    settings.threads = at_most(config.threads, kMostThreads, "the number of threads");
    settings.context_length = at_most(config.context_length, kLongestContext, "the context length");
    settings.memory_budget = config.memory_budget;
    if (config.checkpoint_budget != 0) settings.checkpoint_budget = config.checkpoint_budget;
    settings.kv_type = enum_argument(config.kv_type, SI_KV_Q8, "KV cache type");
    settings.quantise = read_quantize(config.quantize);
    settings.paths = resolve_paths(config.enable_paths, config.disable_paths);
    read_draft(config, settings);
    if (config.file_access != 0)
        settings.file_access = enum_argument(config.file_access, FileAccess::kMap, "file access");
    settings.vocabulary_only = config.vocabulary_only != 0;
    if (config.module_directory != nullptr) {
        settings.module_directory = path_argument(
            config.module_directory, config.module_directory_length, "config.module_directory");
    }
    if (config.cache_directory != nullptr) {
        settings.cache_directory = path_argument(
            config.cache_directory, config.cache_directory_length, "config.cache_directory");
    }
    if (config.log != nullptr) {
        settings.log = [log = config.log, user = config.log_user](LogLevel level,
                                                                  const std::string& text) {
            log(user, static_cast<int32_t>(level), text.c_str(), text.size());
        };
    }
    if (config.progress != nullptr) {
        settings.progress = [progress = config.progress, user = config.progress_user](
                                uint64_t done, uint64_t total) {
            return progress(user, done, total) == 0;
        };
    }
    return settings;
}

si_sampler read_sampling(const sparkinfer_sampling* given, const SamplingDefaults& defaults) {
    const sparkinfer_sampling sampling = sampling_or_default(given);
    si_sampler sampler = sampler_of(defaults);
    sampler.seed = sampling.seed;
    take_if_set(sampling.temperature, sampler.temperature);
    take_if_set(sampling.top_k, sampler.top_k);
    take_if_set(sampling.top_p, sampler.top_p);
    take_if_set(sampling.min_p, sampler.min_p);
    take_if_set(sampling.repetition_penalty, sampler.repetition_penalty);
    take_if_set(sampling.presence_penalty, sampler.presence_penalty);
    take_if_set(sampling.frequency_penalty, sampler.frequency_penalty);
    take_if_set(std::min<uint64_t>(sampling.penalty_window, UINT32_MAX), sampler.penalty_window);
    return checked_sampler(sampler);
}

std::vector<float> read_bias(const sparkinfer_sampling* given, uint32_t vocabulary_size) {
    const sparkinfer_sampling sampling = sampling_or_default(given);
    return checked_bias(array_argument(sampling.bias_tokens, sampling.bias_count, "bias_tokens"),
                        array_argument(sampling.bias_values, sampling.bias_count, "bias_values"),
                        vocabulary_size);
}

}  // namespace sparkinfer::api

using namespace sparkinfer::api;

sparkinfer_status sparkinfer_config_init(sparkinfer_config* config, uint32_t size) {
    return guard(nullptr, [&] { write_struct(config, size, default_config(), "config"); });
}

sparkinfer_status sparkinfer_sampling_init(sparkinfer_sampling* sampling, uint32_t size) {
    return guard(nullptr, [&] { write_struct(sampling, size, kDefaultSampling, "sampling"); });
}

const char* sparkinfer_path_name(uint64_t path) {
    return sparkinfer::path_name(path);
}
